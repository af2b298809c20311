default:
  before_script:
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    # With `lfs = true` in the config, the image must have git-lfs.
    - pip install -e ".[dev]" # Your project, with baselinekit.

baselines:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
  script:
    - baselinekit audit "$CI_MERGE_REQUEST_DIFF_BASE_SHA..HEAD"
    - baselinekit verify --since "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --junit baselines.xml
  artifacts:
    when: always
    reports:
      junit: baselines.xml

all-baselines:
  image: example.com/ci/$PLATFORM:1
  tags: [$PLATFORM]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  parallel:
    matrix:
      - PLATFORM: [cpu, cuda]
  script:
    - baselinekit verify --platform "$PLATFORM" --bundle "$PLATFORM.zip" --html "$PLATFORM.html"
  artifacts:
    when: always
    paths: [$PLATFORM.zip, $PLATFORM.html]
