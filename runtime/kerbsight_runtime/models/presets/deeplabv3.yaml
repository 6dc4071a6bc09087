# torchvision's DeepLabV3. The size is what it gives a 4:3 image.
decoder: class-logits
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [693, 520]}
classes: voc
walkable: [sidewalk, pavement]
