"""From a Scene to the bytes that a controller reads."""
