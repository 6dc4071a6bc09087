"""Steady ids for one camera's detections and, with depth, their velocities and times to collision."""
