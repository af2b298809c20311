"""Exits with 3 if the hook selects this key for the staged change, and the key fails.

The hook then stops the commit whatever its other keys do, so they need not run.
"""

import sys

from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.run import run
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.git.trees import INDEX
from baselinekit.hooks.pre_commit import staged_change
from baselinekit.model.choice import Choice
from baselinekit.model.sides import Side
from baselinekit.store.view import Store

key, change = sys.argv[1], staged_change(())
project, touched = change.project, change.touched
fixtures = {name: paths for name, paths in touched.fixtures.items() if key.startswith(f"cpu/{name}/")}
choice = Choice(patterns=(key,), touched=touched._replace(fixtures=fixtures), in_hook=True)
with Session(project, RunnerOptions()) as session:
    measurer = ProcessMeasurer(session, Side(INDEX), memo=MemoUse.USE)
    done = run(measurer, choice, Store(project, INDEX), parents=Store.of_next_parents(project))
print(*(result.verdict for result in done.results))
sys.exit(3 if any(result.failed for result in done.results) else 0)
