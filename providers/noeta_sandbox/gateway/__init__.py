"""The stable address in front of every sandbox."""
