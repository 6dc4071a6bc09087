# RF-DETR. Its output called labels holds logits.
decoder: query-logits
options: {activation: sigmoid}
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [560, 560]}
outputs: [labels, dets]
min_score: 0.5
classes: coco91
