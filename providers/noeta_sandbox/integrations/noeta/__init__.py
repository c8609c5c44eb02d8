"""Our adapters, fencing, jobs and clean-up, wired into the Noeta SDK."""

PLUGIN_NAME = "noeta-sandbox"
