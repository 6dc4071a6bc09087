# The small sidewalk network on rendered pavements, for the simulator. It needs no data and no GPU.
base: sidewalk-edge
steps: 600
validations: 2
average_weights: 0.98
options:
  input_size: [384, 256]
  train: [{rendered: 400, first_seed: 1000}]
  validation: [{rendered: 24, first_seed: 1000000}]
  crop: {size: [256, 160], zoom: 1.2, colour: 0.15, on_walkable: 0.3}
  last_stage: 0.12
