"""What runs on the board: cameras, geometry, stereo, models, the scene and the loop."""

import os

# Libraries read these as they load, and every other package of ours imports this one first.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",  # ONNX Runtime stores a device id, and queues events to send
    HF_HUB_DISABLE_TELEMETRY="1",  # huggingface_hub, transformers and timm
)
