"""What checkpoints hold: content by its hash, and a manifest for each."""
