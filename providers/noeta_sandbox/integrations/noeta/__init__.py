"""Our adapters, fencing, jobs and clean-up, wired into the Noeta SDK."""
