# The paper's network and training, for a GPU. --data is a data set in any segmentation layout.
network: sidewalk
steps: 21900  # the paper's 100 epochs of 3,500 images
batch: 16
optimizer:
  learning_rate: 0.0001
  weight_decay: 0.00001
  warmup: 0
  schedule: halving
  halve_at: [0.3, 0.3, 0.3, 0.6, 0.6, 0.6, 0.6, 0.9, 0.9, 0.9]  # for the paper's tenth each 30 epochs
options:
  size: paper
  walkable: [pavement]
  all_classes: false
  input_size: [512, 512]
  train: [{path: ., split: train}]
  validation: [{path: ., split: val}]
