"""What the model sees: Markdown, numbered elements, and the parts of a long page."""
