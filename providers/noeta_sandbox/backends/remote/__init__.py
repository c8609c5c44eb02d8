"""The provisioner's client, and what the two agree on."""
