name: Baselines
on: pull_request
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true # Needed with `lfs = true` in the config.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e ".[dev]" # Your project, with baselinekit.
      - uses: ./.github/actions/baselinekit
        with:
          since: ${{ github.event.pull_request.base.sha }}
