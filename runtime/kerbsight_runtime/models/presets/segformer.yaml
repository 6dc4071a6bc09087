# SegFormer.
decoder: class-logits
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [512, 512]}
walkable: [sidewalk, pavement]
