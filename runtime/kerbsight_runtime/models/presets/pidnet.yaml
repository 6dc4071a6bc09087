# PIDNet, in its deployed form or its training form with three outputs.
decoder: class-logits
options: {align_corners: true}
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [2048, 1024]}
outputs: [middle]
classes: cityscapes
walkable: [sidewalk, pavement]
