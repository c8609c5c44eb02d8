"""Sandbox providers for the Noeta SDK."""
