"""discover -> select -> measure -> judge -> propose.

Each stage is a function from values to values. `run` joins them, and is the only one that reads the
repository. What starts processes is behind `Measurer`.
"""
