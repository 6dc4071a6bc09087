# CREStereo in one pass, fed RGB as in its ONNX demo.
decoder: disparity
options: {max_disparity: 256}
image: {divide: 1}
inputs: [left, right]
named_inputs: {left: left, right: right}
