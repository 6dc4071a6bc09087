"""Ego-motion: how the vehicle has moved, from its controller or from the images."""
