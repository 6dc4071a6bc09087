# YOLOv7, exported with --end2end for ONNX Runtime.
decoder: final-boxes
options: {columns: [batch, box, class, score]}
image: {resize: letterbox, size: [640, 640]}
classes: coco
