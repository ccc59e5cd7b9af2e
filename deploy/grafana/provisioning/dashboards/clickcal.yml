# Written by `clickcal deploy`, which overwrites any change.
apiVersion: 1
providers:
- name: clickcal
  type: file
  options:
    path: /etc/grafana/dashboards
