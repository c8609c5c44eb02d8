"""The browser process of a sandbox. Internal: the daemon starts it on first use."""
