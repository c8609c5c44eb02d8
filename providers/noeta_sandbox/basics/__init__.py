"""Small tools that know nothing of sandboxes."""
