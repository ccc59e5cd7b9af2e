# Written by `clickcal deploy`, which overwrites any change.
apiVersion: 1
datasources:
- name: clickcal-prometheus
  uid: clickcal-prometheus
  type: prometheus
  access: proxy
  url: http://prometheus:9090
  jsonData:
    timeInterval: 10s
