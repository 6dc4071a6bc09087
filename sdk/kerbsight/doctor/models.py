"""Whether a config's model stages can be built as `run` builds them."""

from __future__ import annotations

from collections.abc import Iterator

from kerbsight.config import CameraConfig, StereoConfig
from kerbsight.doctor.result import CheckResult, Request
from kerbsight.pipeline.pipeline import Pipeline
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.sources import PUSHED
from kerbsight_runtime.sources.pushed import PushedCamera


def check(request: Request) -> Iterator[CheckResult]:
    """Each stage is built with those before it, on a stand-in camera. Nothing is opened or sent."""
    if request.config is None:
        return
    stages = request.config.stages()
    detached: dict[str, object] = {
        "cameras": [CameraConfig(source=PUSHED)],
        "outputs": [],
        "stereo": StereoConfig(backend="cpu"),
    }
    detached |= dict.fromkeys(("record", "video", "database", "view_address")) | {"view": False}
    broken: list[str] = []
    for position, (name, section) in enumerate(stages.items(), 1):
        config = request.config.model_copy(
            update=detached | dict.fromkeys([*broken, *list(stages)[position:]])
        )
        try:
            pipeline = Pipeline(config, sources=[PushedCamera()])
            pipeline.build_stages()
        except KerbsightError as error:
            broken.append(name)
            yield CheckResult(name, "fail", str(error), f"mend the `{name}` section of the config")
        else:
            yield CheckResult(name, "ok", f"{section.model.name} on {pipeline.backends[section.task]}")
