# RT-DETR from its authors' exporter.
decoder: final-boxes
options: {columns: [class, box, score]}
image: {size: [640, 640]}
inputs: [image, size]
named_inputs: {orig_target_sizes: size}
outputs: [labels, boxes, scores]
classes: coco
