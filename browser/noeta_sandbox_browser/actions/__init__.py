"""One module for each thing the model can do. `tools.TOOLS` gives them their names."""
