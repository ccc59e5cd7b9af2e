"""The manual's commands and examples run as written, on small made-up files with the names that they use."""

import gzip
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clickcal
from clickcal.replay.simulated import clicks_of, simulate
from clickcal.replay.simulated_criteo import simulate_criteo
from clickcal.settings import load_settings
from tests.live_service import START, live_service

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_RUN = ("docker", "pip", "venv", "benchmark")
"""Commands with these words are passed over. The compose file and the install steps have tests of their own."""


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    for seed, name in enumerate(("holdout", "today")):
        simulate(20_000, start=START, seconds=3600, seed=seed).to_parquet(folder / f"{name}.parquet")
    clickcal.fit(folder / "today.parquet", by=["device", "format"]).save(folder / "map.json")
    rows = simulate(20_000, start=START, seconds=3 * 3600, seed=2)
    for name in ("impressions", "shadow"):
        rows.drop(columns=["clicked", "truth", "delay"]).to_parquet(folder / f"{name}.parquet")
    clicks_of(rows).to_parquet(folder / "clicks.parquet")
    clicks_of(rows).to_csv(folder / "clicks.csv", index=False)
    sales = rng.pareto(2, 2000) * (rng.random(2000) < 0.2)
    pd.DataFrame({"user": range(2000), "arm": ["a", "b"] * 1000, "value": sales}).to_csv(folder / "experiment.csv")
    criteo = simulate_criteo(0, 3000)
    table = pd.concat([pd.Series(criteo.clicked, dtype=int), criteo.numbers.astype("Int64"), criteo.categories], axis=1)
    (folder / "day_0.gz").write_bytes(gzip.compress(table.to_csv(sep="\t", header=False, index=False).encode()))
    return folder


class Reader:
    """Follows one page. The service takes a free port, and a small file stands in for Criteo's official one."""

    def __init__(self, cli, monkeypatch, stack):
        self.cli, self.monkeypatch, self.stack = cli, monkeypatch, stack
        self.url, self.names = "http://127.0.0.1:8000", {}

    def serve(self, by):
        self.url = self.stack.enter_context(live_service(by=by)).url
        self.monkeypatch.setenv("CLICKCAL_URL", self.url)

    def python(self, text):
        exec(text.replace("http://127.0.0.1:8000", self.url), self.names)

    def toml(self, text):
        Path("clickcal.toml").write_text(text)
        assert load_settings().by

    def sh(self, text):
        for command in re.split(r"(?<!\\)\n(?! )", text.strip()):
            command = command.replace("http://127.0.0.1:8000", self.url).replace("criteo official", "criteo day_0.gz")
            words = shlex.split(command.replace("\\\n", ""), comments=True)
            if not {*words} & {*NOT_RUN}:
                getattr(self, Path(words[0]).name)(words[1:])

    def clickcal(self, words):
        if words[0] == "serve":
            return self.serve(words[words.index("--by") + 1])
        done = self.cli(*words, *["--once"] * (words[0] == "demo"))
        too_few_clicks = words[0] in ("gate", "promote") and "inconclusive" in (done.stdout + done.stderr).lower()
        assert done.returncode == 0 or too_few_clicks, (words, done.stdout, done.stderr)

    def curl(self, words):
        if shutil.which("curl"):
            subprocess.run(["curl", "--fail", "--noproxy", "*", *words], check=True, capture_output=True)

    def make(self, words):
        """Its targets are this test run and the demo, which has tests of its own."""
        plan = subprocess.check_output(["make", "--dry-run", "--no-print-directory", *words], cwd=ROOT, text=True)
        if "--criteo" in plan:
            self.sh(plan.splitlines()[-1])


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem)
def test_the_examples_run(page, files, cli, monkeypatch):
    shutil.copytree(files, ".", dirs_exist_ok=True)
    with ExitStack() as stack:
        reader = Reader(cli, monkeypatch, stack)
        if page.stem == "operations":
            reader.sh("clickcal serve --by format\nclickcal send impressions.parquet --clicks clicks.csv --model v1")
        for language, text in BLOCK.findall(page.read_text()):
            getattr(reader, language)(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor.replace("-", " ") in map(str.lower, re.findall("# (.*)", target.read_text()))
