"""FP16 and INT8: how a graph is converted, and which layers stay in float."""
