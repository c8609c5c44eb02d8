"""Inspect's sandbox type "noeta"."""
