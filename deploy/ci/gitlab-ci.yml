# Copy into .gitlab-ci.yml. Set the CI/CD variable CLICKCAL_SOURCE to where pip finds clickcal: a git URL such as
# git+https://git.example.com/ads/clickcal.git@v0.1.0, or a path in your checkout.
# An earlier job scores held-out impressions with the candidate model, and keeps holdout.parquet as an artifact.
calibration:
  stage: test
  image: python:3.12
  before_script:
    - pip install "${CLICKCAL_SOURCE:?set this CI/CD variable}"
  script:
    - clickcal gate holdout.parquet --by device,format,country --junit gate.xml --html gate.html
  artifacts:
    when: always
    paths:
      - gate.html
    reports:
      junit: gate.xml
