"""Other projects' Docker sandboxes, each through its own client, with nothing to pull or install.

A peer has a `name`, and `started()` yields `execute(argv)`, which gives the exit code, the output
and the seconds taken.
"""
