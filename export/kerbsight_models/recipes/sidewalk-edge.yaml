# The small sidewalk network. --data is a data set in any segmentation layout. It needs no GPU.
network: sidewalk
steps: 7200
batch: 4
optimizer: {learning_rate: 0.003, weight_decay: 0.05, max_gradient_norm: 3, schedule: linear}
average_weights: 0.995
options:
  size: edge
  walkable: [pavement]
  train: [{path: ., split: train}]
  validation: [{path: ., split: val}]
  crop: {size: [448, 160], rotation_deg: 5, zoom: 1.35, brightness: 0.3, contrast: 0.2, colour: 0.3, grey: 0.05, on_walkable: 0.7}
  loss: {alpha: 0.3, segmentation: 2, classes: 1, iou: 1}
  first_stage: 0.2
  last_stage: 0.08
  frozen: true
  backbone_rate: 0.3
