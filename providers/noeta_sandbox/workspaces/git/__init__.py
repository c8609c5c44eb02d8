"""Git in a sandbox: who commits, linked checkouts, and bringing commits back."""
