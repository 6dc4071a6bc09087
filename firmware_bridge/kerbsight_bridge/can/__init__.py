"""CAN through python-can: Kerbsight's own messages, and DroneCAN."""
