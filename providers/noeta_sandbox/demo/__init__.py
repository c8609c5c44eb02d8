"""A whole session with a scripted model, for `noeta-sandbox demo`."""
