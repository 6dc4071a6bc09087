# RF-DETR, LW-DETR, and Deformable and Conditional DETR from transformers, which give logits and then boxes.
base: rfdetr
outputs: [0, 1]
