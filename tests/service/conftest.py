import pytest

from tests.live_service import live_service


@pytest.fixture
def service():
    with live_service(by="format") as running:
        yield running


@pytest.fixture
def api(service):
    return service.api
