# YOLO26 with its end-to-end head.
base: yolov10
