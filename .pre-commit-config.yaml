ci: {skip: [baselinekit]}
default_install_hook_types: [pre-commit, pre-merge-commit, prepare-commit-msg, commit-msg, pre-push]
default_stages: [pre-commit, manual]
repos:
  - repo: local
    hooks:
      - id: baselinekit
        name: baselinekit check
        entry: sh hooks/launcher.sh check
        language: system
        stages: [pre-commit, pre-merge-commit]
        always_run: true
        require_serial: true
        verbose: true
      - id: baselinekit-prepare-commit-msg
        name: baselinekit review block
        entry: sh hooks/launcher.sh prepare-commit-msg
        language: system
        stages: [prepare-commit-msg]
        always_run: true
      - id: baselinekit-commit-msg
        name: baselinekit commit message
        entry: sh hooks/launcher.sh commit-msg
        language: system
        stages: [commit-msg]
        always_run: true
      - id: baselinekit-audit
        name: baselinekit audit
        entry: sh hooks/launcher.sh pre-push
        language: system
        stages: [pre-push]
        always_run: true
        pass_filenames: false
