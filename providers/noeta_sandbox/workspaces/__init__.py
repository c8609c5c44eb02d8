"""Copying mounts into sandboxes that cannot see our files, and bringing changes back."""
