"""`RemoteProvider`, and what it and the provisioner agree on."""
