"""Connections: to a daemon, to a cluster, and from this machine's loopback."""
