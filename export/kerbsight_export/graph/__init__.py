"""Work on ONNX graphs that does not change what they compute."""
