"""Connections that reopen by themselves and keep no backlog."""
