# YOLO26 with its one-to-many head, which needs suppression.
base: yolov8
