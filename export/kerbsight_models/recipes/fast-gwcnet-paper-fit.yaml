# Shows in CPU minutes that the paper's size learns: it fits three tiny pairs, and is scored on the same.
network: fast-gwcnet
steps: 100
batch: 3
optimizer: {learning_rate: 0.001, schedule: linear}
validations: 10
options:
  size: paper
  max_disparity: 32
  train: [{rendered: 3, first_seed: 2, size: [96, 48]}]
  validation: [{rendered: 3, first_seed: 2, size: [96, 48]}]
  crop: {size: [96, 48]}
