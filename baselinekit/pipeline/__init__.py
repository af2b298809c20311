"""discover -> select -> measure -> judge -> propose.

Each stage is a function from values to values. `run` reads the store for them and joins them.
What needs a checkout or a process is behind `Measurer`: see `from_runner` and `from_bundles`.
"""
