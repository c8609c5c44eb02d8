"""A provider behind HTTP. It needs the extra `serve`."""
