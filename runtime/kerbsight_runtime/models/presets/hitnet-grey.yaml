# HITNet's ETH3D model, which takes grey images.
base: hitnet
image: {colour: grey}
