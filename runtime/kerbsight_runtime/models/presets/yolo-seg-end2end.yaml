# The same with an end-to-end head, or exported with nms=True.
base: yolo-seg
options: {final: true}
nms_iou: null
