# TwinLiteNet's lane lines.
base: twinlitenet
outputs: [1]
classes: [background, lane]
walkable: []
