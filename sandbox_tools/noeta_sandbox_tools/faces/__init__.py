"""The routes: thin translations between a wire format and the core."""
