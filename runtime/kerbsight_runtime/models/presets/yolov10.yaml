# YOLOv10, and any Ultralytics model exported with nms=True.
decoder: final-boxes
image: {resize: letterbox, size: [640, 640]}
classes: coco
