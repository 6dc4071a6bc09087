# HITNet's colour models in the community's channels-first export.
decoder: disparity
options: {channels_last: true}
inputs: [pair]
