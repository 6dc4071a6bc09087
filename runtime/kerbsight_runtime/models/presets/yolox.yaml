# YOLOX's default export, whose boxes are relative to grid cells.
decoder: objectness-rows
options: {strides: [8, 16, 32]}
image: {resize: letterbox, align: top-left, rounding: down, colour: bgr, divide: 1, size: [640, 640]}
nms_iou: 0.45
classes: coco
