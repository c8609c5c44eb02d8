"""Talking to a sandbox's daemon."""
