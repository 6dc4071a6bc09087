# RAFT-Stereo, whose last output is the flow in x.
decoder: disparity
options: {scale: -1, max_disparity: 256}
image: {resize: pad, fill: edge, divide: 1}
inputs: [left, right]
named_inputs: {left: left, right: right}
outputs: [-1]
