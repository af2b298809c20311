name: baselinekit
description: Verify numerical baselines and audit their history. Install the project and baselinekit first.
inputs:
  args:
    description: More arguments for `baselinekit verify`, separated by spaces or lines.
    default: ""
  since:
    description: Verify only what changed since this revision, and audit the commits since. Needs full history.
    default: ""
  bundle:
    description: Upload the measurements and the HTML report as an artifact of this name.
    default: ""
runs:
  using: composite
  steps:
    - name: Verify
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        SINCE: ${{ inputs.since }}
        BUNDLE: ${{ inputs.bundle }}
      run: |
        read -ra words <<<"${ARGS//$'\n'/ }"
        out=$RUNNER_TEMP/baselinekit-$BUNDLE
        [ -z "$SINCE" ] || words+=(--since "$SINCE")
        [ -z "$BUNDLE" ] || words+=(--bundle "$out/$BUNDLE.zip" --html "$out/$BUNDLE.html")
        baselinekit verify "${words[@]}"
    - name: Audit
      if: ${{ !cancelled() && inputs.since != '' }}
      shell: bash
      env:
        SINCE: ${{ inputs.since }}
      run: baselinekit audit "$SINCE..HEAD"
    - if: ${{ !cancelled() && inputs.bundle != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.bundle }}
        # One folder, since in a container job only the first line of a path is translated.
        path: ${{ runner.temp }}/baselinekit-${{ inputs.bundle }}
