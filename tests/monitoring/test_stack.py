"""The service, Prometheus and Alertmanager on loopback, with the shipped files. Only addresses and waits differ."""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx

import clickcal
from clickcal.times import HOUR
from tests.live_service import START, Api, impressions, live_service
from tests.monitoring.tools import ROOT, eventually, program

VARIABLES = {"model": "default", "dimension": "format", "segment": "video"}


@contextmanager
def webhook():
    """Yields its URL and the list of (path, alert) that it has received."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.extend((self.path, alert) for alert in message["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def started(command, address, *flags):
    def ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return api.get("/-/ready").is_success

    with subprocess.Popen([command, f"--web.listen-address={address}", *flags]) as process:
        try:
            with Api(f"http://{address}") as api:
                eventually(ready)
                yield api
        finally:
            process.kill()


def lay_out(cli, service, alertmanager, hook):
    addresses = "--service", service.removeprefix("http://"), "--alertmanager", alertmanager
    assert cli("deploy", *addresses, "--webhook", f"{hook}/warnings", "--pager", f"{hook}/pager").returncode == 0
    shutil.copy(ROOT / "deploy/prometheus/rules.yml", "deploy/prometheus")
    Path("deploy/prometheus/secrets/read_token").write_text("reader")
    for path in Path("deploy").glob("*/*.yml"):
        path.write_text(re.sub(r"(_interval|group_wait|keep_firing_for): \d+[sm]\b", r"\1: 1s", path.read_text()))


def test_a_drift_reaches_a_webhook_fills_the_dashboards_and_resolves(cli):
    programs = program("prometheus"), program("prometheus-alertmanager", "alertmanager")
    addresses = free_address(), free_address()
    clickcal.simulate_auction(data="data")
    with live_service(token="admin", read_token="reader") as service, webhook() as (hook, received):
        lay_out(cli, service.url, addresses[1], hook)
        service.api.headers["Authorization"] = "Bearer admin"

        def serve(hour, skew):
            rows = impressions(8000, start=START + hour * HOUR, seed=hour, skew=skew)
            service.api.log("impressions", rows)
            service.api.ok("POST", "/v1/jobs")

        def paged(status):
            return [alert for path, alert in received if path == "/pager" and alert["status"] == status]

        routing = "--config.file=deploy/alertmanager/alertmanager.yml", "--cluster.listen-address="
        scraping = "--config.file=deploy/prometheus/prometheus.yml", "--storage.tsdb.path=tsdb"
        with (
            started(programs[1], addresses[1], *routing, "--storage.path=silences"),
            started(programs[0], addresses[0], *scraping, "--rules.alert.resend-delay=1s") as prometheus,
        ):
            serve(0, skew=1)
            serve(1, skew=1)
            eventually(lambda: query(prometheus, "model:clickcal_ratio:window"))
            assert not query(prometheus, 'ALERTS{alertstate="firing"}')

            serve(2, skew=1.5)
            alert = eventually(lambda: paged("firing"))[0]
            assert alert["labels"] == {
                **{"alertname": "CalibrationDrift", "severity": "critical", "model": "default", "scores": "calibrated"},
                **{"dimension": "format", "value": "video", "job": "clickcal", "instance": service.url[7:]},
            }
            assert alert["annotations"]["description"].startswith("format=video: calibrated scores predicted")
            assert "rollback" in service.api.get(httpx.URL(alert["annotations"]["runbook_url"]).path).text
            check_dashboards(prometheus)

            for hour in range(3, 9):
                serve(hour, skew=1.5)
            assert eventually(lambda: paged("resolved"))[0]["fingerprint"] == alert["fingerprint"]
            _, warning = eventually(lambda: [each for each in received if each[0] == "/warnings"])[0]
            assert (warning["labels"]["scores"], warning["labels"]["value"]) == ("raw", "video")


def query(prometheus, formula, *, instant=True):
    """The series that have a finite value."""
    formula = re.sub(r"\$(\w+)", lambda found: VARIABLES[found[1]], formula)
    span = {} if instant else {"start": time.time() - 60, "end": time.time(), "step": 1}
    answer = prometheus.ok("GET", "/api/v1/query" + "_range" * (not instant), params={"query": formula} | span)
    results = answer["data"]["result"]
    return [each for each in results if (each.get("values") or [each["value"]])[-1][1] not in ("NaN", "+Inf", "-Inf")]


def check_dashboards(prometheus):
    boards = [json.loads(path.read_text()) for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")]
    targets = [target for board in boards for panel in board["panels"] for target in panel.get("targets", ())]
    assert len(targets) > 40
    for target in targets:
        found = eventually(lambda target=target: query(prometheus, target["expr"], instant=target["instant"]), 20)
        for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
            assert label in found[0]["metric"], target
    for variable in (variable for board in boards for variable in board["templating"].get("list", ())):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert VARIABLES[variable["name"]] in {each["metric"][label] for each in query(prometheus, series)}
