.baselinekit:
  image: python:@PYTHON@
  # Keep this stage. GitLab makes no pipeline for `.post` alone, so these jobs only join the pipelines that you have.
  # In another stage they could make a pipeline without your tests, and GitLab would let that one decide the merge.
  stage: .post
  needs: []
  variables:
    # Where pip finds baselinekit, such as git+https://HOST/OWNER/baselinekit.git@COMMIT. It is not on PyPI.
    BASELINEKIT_SOURCE: "@SOURCE@"

# Runs a merge request's code. The comment reads the artifacts of every job whose name begins with baselinekit.
baselinekit-cpu:
  extends: .baselinekit
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "schedule"
    - if: $CI_COMMIT_BRANCH # The default branch too, since a fork's merge request may come from there.
  variables:
    GIT_DEPTH: "0"
  script:
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    # The branch itself, not GitLab's merge of it: a reply accepts only the bundle of that very commit.
    - git checkout --quiet --detach "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-HEAD}"
    - |
      python -m pip install "baselinekit[pytest] @ ${BASELINEKIT_SOURCE:?set it in .gitlab/baselinekit.yml}"@PROJECT@
    - |
      out=baselinekit-cpu failed=0
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ]; then
        base=$CI_MERGE_REQUEST_DIFF_BASE_SHA
      elif [ "$CI_PIPELINE_SOURCE" = schedule ] || [ "$CI_COMMIT_BRANCH" = "$CI_DEFAULT_BRANCH" ]; then
        base= # Every key, each in its own process.
      else
        base=$(git merge-base "refs/remotes/origin/$CI_DEFAULT_BRANCH" HEAD)
      fi
      [ -n "$base" ] && scope=--since=$base || scope=--isolate
      baselinekit verify "$scope" --bundle $out/cpu.zip --html $out/cpu.html --junit $out/cpu.xml || failed=1
      [ -z "$base" ] || baselinekit audit "$base..HEAD" || failed=1
      # The comment shows what this finds. It fails no job, since the change may be intended.
      [ -z "$base" ] || baselinekit compare "$base...HEAD" --json --html $out/compare.html >$out/compare.json || true
      [ $failed = 0 ]
  artifacts:
    when: always
    paths: [baselinekit-cpu/]
    reports:
      junit: baselinekit-cpu/cpu.xml

# The comment's token and trigger belong in another project. If they are in this one, each comment starts your pipeline.
# This job then fails before your first stage.
stop-pipeline-of-comment:
  extends: .baselinekit
  stage: .pre
  rules:
    - if: $CI_PIPELINE_SOURCE == "trigger" && $BASELINEKIT_TOKEN
  inherit:
    default: [tags]
  variables:
    GIT_STRATEGY: none
  script:
    - |
      if grep -Eqs '"object_kind": *"(note|merge_request)"' "${TRIGGER_PAYLOAD:-}"; then
        echo "A comment or a merge request started this pipeline. Delete that webhook, and then BASELINEKIT_TOKEN."
        echo "docs/guides/pull-requests.md in baselinekit's manual says how to set them up in another project."
        false
      fi
