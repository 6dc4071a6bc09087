# The small Fast-GwcNet on rendered scenes. It needs no data and no GPU.
network: fast-gwcnet
steps: 6000
batch: 4
optimizer: {learning_rate: 0.005, max_gradient_norm: 5, schedule: linear}
average_weights: 0.99
options:
  size: edge
  level_loss: 2
  train: [{rendered: 300}]
  validation: [{rendered: 16, first_seed: 1000000}]
  crop: {size: [256, 96], shift_px: 24, upside_down: 0.15, grey: 0.15, colour: 1, blur: 0.2, noise_grey: 2}
