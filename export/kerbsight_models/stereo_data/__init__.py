"""Stereo pairs with true disparity, for training: from files and from the renderer."""
