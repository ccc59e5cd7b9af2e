# Written by `clickcal deploy`, which overwrites any change.
global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files:
- rules.yml
alerting:
  alertmanagers:
  - static_configs:
    - targets:
      - alertmanager:9093
scrape_configs:
- job_name: clickcal
  authorization:
    credentials_file: secrets/read_token
  static_configs:
  - targets:
    - clickcal:8000
