"""Recordings: MCAP files with ROS 2 messages, from which a run repeats."""
