# torchvision's SSD and SSDlite, which export turns into rows of corners and class probabilities.
decoder: class-scores
options: {box: xyxy, multi_label: true}
image: {mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], size: [320, 320]}
nms_iou: 0.55
classes: coco91
