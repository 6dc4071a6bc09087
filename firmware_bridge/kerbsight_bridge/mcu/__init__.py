"""Kerbsight's own frame for microcontrollers. Its receiver is in firmware_bridge/firmware."""
