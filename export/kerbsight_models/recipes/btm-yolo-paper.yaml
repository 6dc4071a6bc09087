# The paper's network and settings, on the four COCO classes of its table 4. It needs a GPU.
network: btm-yolo
steps: 171400 # 300 passes over 4,000 images
batch: 7
optimizer:
  name: sgd
  learning_rate: 0.01
  final_rate: 0.05
  momentum: 0.937
  weight_decay: 0.0005
  max_gradient_norm: 10
  warmup: 0.01
average_weights: 0.9999
fog: {chance: 0.5}
validations: 30
options:
  size: paper
  classes: [airplane, car, bus, truck]
  train: [{path: coco, split: train}]
  validation: [{path: coco, split: val}]
  image_weights: true
  export_size: [960, 960]
  crop: {size: [960, 960]}
