"""What is stored about a sandbox, and the moves that change it."""
