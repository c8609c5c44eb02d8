"""Where sandboxes are kept: by this process on an engine, or by a provisioner."""
