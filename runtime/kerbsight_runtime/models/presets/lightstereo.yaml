# OpenStereo's LightStereo, padded on top and on the right.
decoder: disparity
image: {resize: pad, align: bottom-left, fill: edge, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], size: [960, 544]}
inputs: [left, right]
named_inputs: {left_img: left, right_img: right}
