"""The public side of re-identification: thresholds, trajectories and erasure."""
