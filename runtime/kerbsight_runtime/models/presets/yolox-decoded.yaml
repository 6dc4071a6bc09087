# YOLOX, exported with --decode_in_inference.
base: yolox
options: {strides: []}
