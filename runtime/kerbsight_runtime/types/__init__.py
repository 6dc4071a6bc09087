"""The values and protocols that pass between the parts of the runtime."""
