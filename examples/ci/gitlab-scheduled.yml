all-baselines:
  image: example.com/ci/$PLATFORM:1
  tags: [$PLATFORM]
  rules:
    # On another branch, this job alone could be the pipeline that lets a merge request merge.
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  parallel:
    matrix:
      - PLATFORM: [cpu, cuda]
  before_script:
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    # With `lfs = true` in the config, the image must have git-lfs.
    - pip install -e . "baselinekit[pytest] @ git+https://example.com/baselinekit.git" # Not on PyPI.
  script:
    - baselinekit verify --isolate --platform "$PLATFORM" --bundle "$PLATFORM.zip" --html "$PLATFORM.html"
  artifacts:
    when: always
    paths: [$PLATFORM.zip, $PLATFORM.html]
