# mmsegmentation through mmdeploy, with with_argmax=False.
base: mmseg
decoder: class-logits
