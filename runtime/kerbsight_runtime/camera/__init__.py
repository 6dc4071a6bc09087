"""One camera's front end: rectification, drift correction and health checks."""
