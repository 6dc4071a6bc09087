# Any other model: tensors in, tensors out.
decoder: raw
inputs: []
outputs: []
