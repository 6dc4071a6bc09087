"""Unmodified autopilots in simulation, with a pilot, for benchmarks/autopilots.py."""
