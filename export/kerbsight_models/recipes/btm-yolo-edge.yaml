# The narrow BTM-YOLO on cars seen from above. It needs no GPU.
# The two videos for validation show places that are in no training image.
network: btm-yolo
steps: 2400
batch: 16 # below 16, torch on one thread takes a slower path for 1x1 convolutions
optimizer: {learning_rate: 0.004, weight_decay: 0.05, max_gradient_norm: 10}
average_weights: 0.99
fog: {chance: 0.5}
validations: 4
options:
  size: edge
  train:
    - {path: aerial-cars, match: ["DJI-00760-*"]}
    - {path: aerial-cars, match: ["DJI_0005-*", "DJI_0013-*"]}
    - {path: aerial-cars, match: ["MOS1??.*"]}
  validation:
    - {path: aerial-cars, match: ["DJI_0762-*", "MOS??.*"]}
  export_size: [960, 544]
  crop:
    size: [128, 128]
    mosaic: 0.8
    on_object: 0.5
    zoom: [0.65, 1.8]
    quarter_turns: true
    rotate: 0.5
    rotate_deg: 30
    hue_deg: 40
    colour: 1.2
