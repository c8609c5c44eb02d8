"""The suites that together make the table of performance targets."""
