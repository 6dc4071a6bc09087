# The paper's size on Scene Flow, 16 epochs. It takes GPU days, and has NOT been run.
network: fast-gwcnet
steps: 35500
batch: 16
optimizer: {learning_rate: 0.001, weight_decay: 0, warmup: 0, schedule: halving, halve_at: [0.625, 0.75, 0.875]}
validations: 16
checkpoint_s: 600
options:
  size: paper
  train: [{path: sceneflow, split: train}]
  validation: [{path: sceneflow, split: test, limit: 200}]
  crop: {size: [512, 256]}
