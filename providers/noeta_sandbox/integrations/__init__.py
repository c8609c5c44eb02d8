"""Sandboxes for agent frameworks."""
