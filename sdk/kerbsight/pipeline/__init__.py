"""Builds the loop from a config."""
