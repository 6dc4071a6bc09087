"""The edge network that predicts the stereo matcher's smoothing weights, and its training."""
