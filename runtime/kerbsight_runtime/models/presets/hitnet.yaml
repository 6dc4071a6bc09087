# HITNet's colour models.
decoder: disparity
options: {channels_last: true}
inputs: [pair]
