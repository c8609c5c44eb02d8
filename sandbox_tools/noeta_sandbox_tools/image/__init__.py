"""Programs that run while an image is built, or to hand its files to another image."""
