"""One tab, and our scripts inside its frames."""
