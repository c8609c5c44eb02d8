"""One lifecycle for every engine."""
