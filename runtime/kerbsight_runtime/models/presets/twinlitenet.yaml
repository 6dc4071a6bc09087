# TwinLiteNet's drivable area.
decoder: class-logits
image: {size: [640, 360]}
classes: [background, road]
walkable: [road]
