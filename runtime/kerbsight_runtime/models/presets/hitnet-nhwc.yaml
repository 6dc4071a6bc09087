# HITNet's colour models in their original channels-last layout.
base: hitnet
image: {layout: nhwc}
