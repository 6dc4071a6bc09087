# YOLOv8's default export.
decoder: class-scores
options: {transposed: true}
image: {resize: letterbox, size: [640, 640]}
nms_iou: 0.7
classes: coco
