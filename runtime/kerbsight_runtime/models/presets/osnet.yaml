# OSNet, for re-identifying a cropped person.
decoder: embedding
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [128, 256]}
