"""What differs between two manifests, for people and for git."""
