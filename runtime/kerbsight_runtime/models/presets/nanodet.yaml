# NanoDet, with an output of scores and one of distances for each stride.
decoder: distance-bins
image: {colour: bgr, divide: 1, mean: [103.53, 116.28, 123.675], std: [57.375, 57.12, 58.395], size: [320, 320]}
outputs: []
min_score: 0.35
nms_iou: 0.6
classes: coco
