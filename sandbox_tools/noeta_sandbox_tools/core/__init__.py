"""What the daemon can do, apart from how it is asked."""
