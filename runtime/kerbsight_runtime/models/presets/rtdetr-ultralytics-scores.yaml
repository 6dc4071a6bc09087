# Ultralytics' RT-DETR with a score for each class, as 8.4.0 exports it.
decoder: class-scores
options: {box: cxcywh-fraction}
image: {size: [640, 640]}
classes: coco
