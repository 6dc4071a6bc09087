"""Stereo matching by recursive edge-aware smoothing of a cost volume."""
