# The matcher's edge network, on rendered scenes and the Middlebury scenes up to 2006.
network: stereo-edges
steps: 3000
batch: 4
optimizer: {learning_rate: 0.005, weight_decay: 0.01, max_gradient_norm: 1, warmup: 0.1}
mixed_precision: false
validations: 1
options:
  train: [{path: middlebury, match: ["200*/*"], weight: 1.2}, {rendered: 100, faint: 0.4}]
  hard_scenes: 120
  hard_share: 0.25
  validation: [{rendered: 12, first_seed: 1000000}]
  crop: {size: [320, 192], grey: 0.35, colour: 1.3, dim: 0.4, glare: 0.25, blur: 0.4, vertical_error_px: 0.4,
    noise_grey: 3}
