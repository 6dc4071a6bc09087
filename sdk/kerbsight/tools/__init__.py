"""The work behind the commands that run outside the loop."""
