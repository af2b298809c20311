"""plan -> settle -> judge -> propose.

`plan` finds the keys, and `settle` measures until `questions.next_jobs` asks for nothing more. `run` joins the two for
a check, and `recording` goes on to what `record` would write. All that starts a process is behind `Measurer`.
"""
