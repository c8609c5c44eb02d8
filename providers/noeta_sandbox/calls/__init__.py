"""What can be asked of a daemon: commands, files, jobs, the browser and ports."""
