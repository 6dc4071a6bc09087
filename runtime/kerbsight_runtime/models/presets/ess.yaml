# NVIDIA's ESS, with its confidence.
decoder: disparity
image: {mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], size: [960, 576]}
inputs: [left, right]
named_inputs: {input_left: left, input_right: right}
outputs: [output_left, output_conf]
