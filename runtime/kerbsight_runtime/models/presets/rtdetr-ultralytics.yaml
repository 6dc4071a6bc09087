# Ultralytics' RT-DETR with six numbers for each box.
decoder: final-boxes
options: {box: cxcywh-fraction}
image: {size: [640, 640]}
classes: coco
