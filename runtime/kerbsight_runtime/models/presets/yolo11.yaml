# YOLO11's default export.
base: yolov8
