"""Surfaces from disparity: a mesh of one view, and one cloud from many."""
