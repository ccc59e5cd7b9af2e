import subprocess
import sys
from pathlib import Path

from tests.live_service import impressions

CONFIG = """
[dictionaries.models]
values = ["a", "b", "live"]

[parameters]
"path.model" = { dictionary = "models", probability = 0.8 }
"""


def test_no_request_generated_from_the_openapi_document_gets_a_server_error(service):
    for model in "ab":
        service.api.log("impressions", impressions(200, model=model))
    Path("schemathesis.toml").write_text(CONFIG)
    options = "--checks not_a_server_error --phases examples,coverage,fuzzing --max-examples 5 --seed 1 --no-color"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *options.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-6000:]
    assert service.store.registry.decisions(), "the generated requests never reached a real model"
