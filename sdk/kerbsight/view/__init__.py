"""A run for people to watch: live in a browser, or afterwards as a video."""
