# Runs a pull request's code, and so gets no secret and may write nothing. baselinekit-comment.yml reports on it.
name: Baselines
on:
  pull_request:
  schedule:
    - cron: "17 3 * * 1" # Every key, once a week.
  workflow_dispatch:
permissions:
  contents: read
env:
  # Where pip finds baselinekit, such as git+https://HOST/OWNER/baselinekit.git@COMMIT. It is not on PyPI.
  BASELINEKIT_SOURCE: "@SOURCE@"
jobs:
  verify:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The branch itself, not GitHub's merge of it: a reply accepts only the bundle of that very commit.
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "@PYTHON@"
      - name: Install
        run: |
          python -m pip install "baselinekit[pytest] @ ${BASELINEKIT_SOURCE:?set it in this workflow}"@PROJECT@
      - name: Verify
        run: |
          out=$RUNNER_TEMP/baselinekit-cpu
          [ -n "$BASE" ] && scope=--since=$BASE || scope=--isolate # On a schedule: every key, each in its own process.
          baselinekit verify "$scope" --bundle "$out/cpu.zip" --html "$out/cpu.html"
      - name: Audit
        if: ${{ !cancelled() && env.BASE != '' }}
        run: baselinekit audit "$BASE..HEAD"
      - name: Compare on other inputs
        if: ${{ !cancelled() && env.BASE != '' }}
        run: |
          out=$RUNNER_TEMP/baselinekit-cpu
          mkdir -p "$out"
          # The comment shows what this finds. It fails no job, since the change may be intended.
          baselinekit compare "$BASE...HEAD" --json --html "$out/compare.html" >"$out/compare.json" || true
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: baselinekit-cpu # The comment reads every artifact whose name begins with baselinekit.
          path: ${{ runner.temp }}/baselinekit-cpu
          overwrite: true
