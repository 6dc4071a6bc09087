"""The options with which a user says what a calibration file does not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from kerbsight_runtime.calibration import Hints

BaselineOption = Annotated[
    float | None,
    typer.Option(help="The measured distance between the lenses, in place of the calibration's."),
]
ResizedFromOption = Annotated[
    str | None, typer.Option(metavar="WxH", help="The views are a plain resize of this calibrated size.")
]
RectifiedFlag = Annotated[
    bool, typer.Option("--rectified", help="The views are already rectified with the calibration's own P.")
]


def hints_of(baseline_m: float | None, resized_from: str | None, rectified: bool) -> Hints:
    from kerbsight_runtime.base.yaml_file import validate
    from kerbsight_runtime.calibration import Hints
    from kerbsight_runtime.sources.options import LiveOptions

    return Hints(baseline_m, validate({"size": resized_from}, LiveOptions, "--resized-from").size, rectified)
