# The matcher's polish, on rendered scenes and the Middlebury scenes up to 2006. Train the edge network first.
network: stereo-polish
steps: 15000
batch: 4
optimizer: {learning_rate: 0.008, weight_decay: 0.01, max_gradient_norm: 0.1, warmup: 0.05}
mixed_precision: false
validations: 1
options:
  train: [{path: middlebury, match: ["200*/*"], weight: 0.7}, {rendered: 150, faint: 0.4, weight: 0.3}]
  validation: [{rendered: 12, first_seed: 1000000}]
  crops: 900
  crop: {size: [512, 352], zoom: 1.6, upside_down: 0.15, grey: 0.2, colour: 1, dim: 0.3, glare: 0.3,
    vertical_error_px: 0.4, noise_grey: 2}
