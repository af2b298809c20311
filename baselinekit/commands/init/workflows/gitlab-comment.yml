# May comment and push. Include this file in a second project that has no other job, and never in this project's own CI:
# a webhook starts that project's whole pipeline for each comment.
# It takes this file from the default branch, so a merge request cannot alter it.
# Add nothing that checks out, installs or runs a merge request's code, and no cache.
comment-on-baselines:
  image: python:@PYTHON@
  rules:
    - if: $CI_PIPELINE_SOURCE == "trigger"
  variables:
    # Where pip finds baselinekit, such as git+https://HOST/OWNER/baselinekit.git@COMMIT. It is not on PyPI.
    BASELINEKIT_SOURCE: "@SOURCE@"
    GIT_STRATEGY: none
  script:
    - cd "$(mktemp -d)" # The runner's folder may still hold an earlier job's files.
    - |
      python -I -m pip install --no-deps "baselinekit @ ${BASELINEKIT_SOURCE:?set it in .gitlab/baselinekit-comment.yml}"
      python -I -m pip install --no-warn-conflicts @LIBRARIES@
    # GitLab lets no webhook about a pipeline start another, so this waits for the measuring job.
    - python -I -m baselinekit comment --wait 45 --repo "${BASELINEKIT_PROJECT:?set it to the project to comment on}"
