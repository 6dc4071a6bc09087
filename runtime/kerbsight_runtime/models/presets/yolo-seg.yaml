# Ultralytics' -seg models as segmenters. With the preset yolov8 they are detectors.
decoder: instance-masks
image: {resize: letterbox, size: [640, 640]}
outputs: [0, 1]
nms_iou: 0.7
classes: coco
walkable: [sidewalk, pavement]
