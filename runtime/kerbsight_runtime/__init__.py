"""What runs on the board: cameras, geometry, stereo, models, the scene and the loop."""
