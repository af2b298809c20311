.baselinekit:
  image: python:@PYTHON@
  stage: test
  needs: []
  variables:
    # Where pip finds baselinekit, such as git+https://HOST/OWNER/baselinekit.git@COMMIT. It is not on PyPI.
    BASELINEKIT_SOURCE: "@SOURCE@"

# Runs a merge request's code. The comment reads the artifacts of every job whose name begins with baselinekit.
baselinekit-cpu:
  extends: .baselinekit
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "schedule" # Every key, each in its own process.
  variables:
    GIT_DEPTH: "0"
  script:
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    # The branch itself, not GitLab's merge of it: a reply accepts only the bundle of that very commit.
    - git checkout --quiet --detach "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-HEAD}"
    - |
      python -m pip install "baselinekit[pytest] @ ${BASELINEKIT_SOURCE:?set it in .gitlab/baselinekit.yml}"@PROJECT@
    - |
      base=${CI_MERGE_REQUEST_DIFF_BASE_SHA:-} out=baselinekit-cpu failed=0
      [ -n "$base" ] && scope=--since=$base || scope=--isolate
      baselinekit verify "$scope" --bundle $out/cpu.zip --html $out/cpu.html --junit $out/cpu.xml || failed=1
      [ -z "$base" ] || baselinekit audit "$base..HEAD" || failed=1
      [ $failed = 0 ]
  artifacts:
    when: always
    paths: [baselinekit-cpu/]
    reports:
      junit: baselinekit-cpu/cpu.xml

# May comment and push. A webhook starts it on the default branch, so a merge request cannot alter it.
# BASELINEKIT_TOKEN must be a protected variable, or every merge request could read it.
# Add nothing that checks out, installs or runs a merge request's code, and no cache.
comment-on-baselines:
  extends: .baselinekit
  rules:
    - if: $CI_PIPELINE_SOURCE == "trigger" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  inherit:
    default: [tags]
    variables: false
  variables:
    GIT_STRATEGY: none
  script:
    - cd "$(mktemp -d)" # The runner's folder may still hold an earlier job's files.
    - |
      python -I -m pip install --no-deps "baselinekit @ ${BASELINEKIT_SOURCE:?set it in .gitlab/baselinekit.yml}"
      python -I -m pip install --no-warn-conflicts @LIBRARIES@
    # GitLab lets no webhook about a pipeline start another, so this waits for the job above.
    - python -I -m baselinekit comment --wait 45
