"""The daemon as a server: start-up, HTTP, access and when to stop."""
