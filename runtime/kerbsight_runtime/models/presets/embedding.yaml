# Any network that gives one vector for an image. A hub model brings its own mean and std.
decoder: embedding
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [112, 112]}
