"""Sidewalk segmentation with attention fusion and an edge branch (Batulan, 2025)."""
