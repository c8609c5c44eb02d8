"""What users hold: the providers, and a sandbox."""
