# YOLOv7, exported with --grid.
base: yolov5
options: {lone_class_is_certain: true}
