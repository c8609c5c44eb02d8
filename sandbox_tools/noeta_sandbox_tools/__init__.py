"""The daemon that runs in each sandbox. Internal: its interface is the wire."""
