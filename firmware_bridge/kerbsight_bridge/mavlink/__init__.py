"""MAVLink 2 towards PX4 and ArduPilot."""
