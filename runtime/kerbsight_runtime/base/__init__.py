"""Plumbing that every other part may use: errors, time, files, addresses and metrics."""
