# docker compose up                              everything, on simulated traffic
# CLICKCAL_CRITEO=official docker compose up     the replay streams Criteo's rows (or name a file in deploy/criteo)
# docker compose up grafana                      no replay, for your own traffic
name: clickcal

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 1m

services:
  clickcal:
    <<: *confined
    build: .
    command: [serve]
    environment: # each is taken from your shell or from .env, if it is set there
      CLICKCAL_BY:
      CLICKCAL_COLUMN:
      CLICKCAL_TOLERANCE:
      CLICKCAL_TOLERANCES:
      CLICKCAL_REQUIRE:
      CLICKCAL_STRICT:
      CLICKCAL_METHOD:
      CLICKCAL_NEGATIVE_RATE:
      CLICKCAL_WINDOW:
      CLICKCAL_REFIT_EVERY:
      CLICKCAL_CLICK_WINDOW:
      CLICKCAL_CLICK_LAG:
      CLICKCAL_RETENTION:
      CLICKCAL_QUIET_AFTER:
      CLICKCAL_TOKEN:
      CLICKCAL_INGEST_TOKEN:
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - data:/data
      - secrets:/secrets
    stop_grace_period: 30s
    healthcheck:
      <<: *probe
      test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]

  # One simulated auction run, for the dashboard's auction panel.
  auction:
    <<: *confined
    restart: "no"
    build: .
    command: [auction, --market, skew]
    volumes:
      - data:/data
    depends_on:
      clickcal: {condition: service_healthy}

  # At 120 times real time the skew comes after 4 minutes, and the replay reaches the present after 18.
  replay:
    <<: *confined
    restart: on-failure:3
    build: .
    init: true
    command: [replay, "--url=http://clickcal:8000", "--criteo=${CLICKCAL_CRITEO:-}", "--speed=${REPLAY_SPEED:-120}", --skew]
    environment:
      CLICKCAL_TOKEN:
    working_dir: /criteo
    volumes:
      - ./deploy/criteo:/criteo:ro
      - downloads:/home/clickcal/.cache
      - secrets:/secrets:ro
    depends_on:
      clickcal: {condition: service_healthy}
      auction: {condition: service_completed_successfully}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.13.5
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - secrets:/etc/prometheus/secrets:ro,nocopy
      - prometheus:/prometheus
    depends_on:
      clickcal: {condition: service_healthy}
      alertmanager: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.35.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *confined
    image: grafana/grafana:13.4.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana_password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/calibration.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - secrets:/secrets:ro,nocopy
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  data:
  secrets:
  downloads:
  prometheus:
  alertmanager:
  grafana:
