- id: baselinekit
  name: baselinekit check
  description: Measure the baselines that the staged change touches.
  entry: hooks/launcher.sh check
  language: script
  stages: [pre-commit, pre-merge-commit]
  always_run: true
  require_serial: true
  verbose: true
  minimum_pre_commit_version: 3.2.0
- id: baselinekit-prepare-commit-msg
  name: baselinekit review block
  description: Add the review block to the commit message.
  entry: hooks/launcher.sh prepare-commit-msg
  language: script
  stages: [prepare-commit-msg]
  always_run: true
- id: baselinekit-commit-msg
  name: baselinekit commit message
  description: Keep the review block true, and out of a message that is otherwise empty.
  entry: hooks/launcher.sh commit-msg
  language: script
  stages: [commit-msg]
  always_run: true
- id: baselinekit-audit
  name: baselinekit audit
  description: Check that each commit being pushed carries a true review block.
  entry: hooks/launcher.sh pre-push
  language: script
  stages: [pre-push]
  always_run: true
  pass_filenames: false
