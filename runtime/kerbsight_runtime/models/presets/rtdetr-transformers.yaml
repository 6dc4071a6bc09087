# RT-DETR and D-FINE from transformers, which give logits and boxes.
decoder: query-logits
options: {activation: sigmoid}
image: {size: [640, 640]}
named_inputs: {pixel_mask: mask}
outputs: [0, 1]
classes: coco
