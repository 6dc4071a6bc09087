# The small sidewalk network on rendered pavements, for the simulator. It needs no data and no GPU.
base: sidewalk-edge
steps: 1600
validations: 2
average_weights: 0.99
options:
  input_size: [512, 320]
  train: [{rendered: 600, first_seed: 1000}]
  validation: [{rendered: 24, first_seed: 1000000}]
  crop: {size: [320, 160], zoom: 1.2, colour: 0.15, on_walkable: 0.3}
  last_stage: 0.12
