"""Engines: what is running, and how to reach it."""
