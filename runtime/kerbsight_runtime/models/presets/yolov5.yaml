# YOLOv5.
decoder: objectness-rows
image: {resize: letterbox, size: [640, 640]}
nms_iou: 0.45
classes: coco
