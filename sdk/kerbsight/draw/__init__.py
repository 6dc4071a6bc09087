"""Results drawn for people to look at."""
