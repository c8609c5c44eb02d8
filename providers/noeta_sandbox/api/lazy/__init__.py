"""`lazy_start`: the model writes its first reply while the sandbox starts."""
