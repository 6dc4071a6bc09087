"""The table of model stages. It gives each one its key in robot.yaml, its option of `run`, its place in a
recording, its faults and its check in `doctor`.

A new stage is a file with a subclass of `sections.ModelConfig`, and a line here. This module imports
nothing, so that `--help` stays quick.
"""

from __future__ import annotations

# By name, in the order in which they run: the class of the config's section, and the option's help.
MODEL_STAGES = {
    "detector": ("kerbsight.pipeline.detector:DetectorConfig", "An exported detection model."),
    "embedder": (
        "kerbsight.pipeline.embedder:EmbedderConfig",
        "An exported embedding model, for identities.",
    ),
    "segmenter": ("kerbsight.pipeline.segmenter:SegmenterConfig", "An exported segmentation model."),
}
