"""The papers' networks, their losses and data, and the one trainer."""
