# DETR. The size is what it gives a 4:3 image; pass --size for another camera.
decoder: query-logits
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [1066, 800]}
named_inputs: {pixel_mask: mask}
outputs: [0, 1]
min_score: 0.5
classes: coco91
