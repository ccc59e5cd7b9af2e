"""Starting from nothing, tokens, and the actions that change a service, in Chromium."""

import json
import re
import time

from playwright.sync_api import expect

from tests.live_service import impressions, live_service
from tests.page.names import HTML_NAME


def act(page, opener, verb, reason=None):
    page.get_by_role("button", name=opener).click()
    if reason:
        page.get_by_label("Reason").fill(reason)
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def test_an_empty_service_shows_a_batch_that_works_and_then_fills_in_by_itself(visit):
    with live_service() as service:
        page = visit(service.url)
        [batch] = re.findall(r"-d '(.*)'", page.locator("pre", has_text="curl").inner_text())

        assert service.api.ok("POST", "/v1/impressions", json=json.loads(batch))["accepted"] == 1
        expect(page.locator(".banner.unknown")).to_contain_text("No verdict")

        service.api.log("impressions", impressions(60_000, start=int(time.time()) - 3600))
        expect(page.locator(".banner.ok")).to_contain_text("Served scores are calibrated.")
        page.close()


def test_the_token_is_asked_for_and_stays_out_of_the_address(visit):
    with live_service(token="open sesame") as service:
        page = visit(service.url + "/#/launches", refusals=[401])
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The service did not accept that token.")

        page.get_by_label("Token").fill("open sesame")
        page.keyboard.press("Enter")

        expect(page.get_by_role("heading", level=1)).to_have_text("Waiting for the first impressions")
        assert "sesame" not in page.url + page.content()
        page.close()


def test_rollback_release_gate_and_promotion(visit):
    with live_service(by="format") as service:
        for model in ("old", HTML_NAME):
            service.api.log("impressions", impressions(8000, skew=1.5, model=model))
        service.api.ok("POST", "/v1/jobs")
        registry = service.store.registry
        page = visit(service.url + "/#/launches", refusals=[409])

        act(page, "Serve raw scores", "Roll back", reason="a bad map")
        expect(page.locator("summary").first).to_contain_text(re.compile("held.*Rollback: old.*a bad map"))
        assert (registry.held("old"), service.store.current_map("old").version) == (True, 0)
        act(page, "Release", "Release")
        expect(page.locator("summary").first).to_contain_text("released")

        act(page, f"Run gate on {HTML_NAME}", "Run the gate")
        expect(page.get_by_role("dialog")).to_contain_text("FAIL format=video")
        page.keyboard.press("Escape")
        page.locator("summary", has_text="Gate").click()
        expect(page.locator("details[open] .forest .fail").first).to_be_visible()

        act(page, f"Promote {HTML_NAME}", "Promote", reason="an emergency")
        expect(page.get_by_role("dialog")).to_contain_text("was not promoted")
        assert registry.live == "old"
        page.get_by_label("even if it does not pass").check()
        page.get_by_role("dialog").get_by_role("button", name="Promote").click()
        expect(page.get_by_role("combobox", name="Model")).to_contain_text(f"{HTML_NAME} (live)")
        expect(page.locator("details[open]")).to_have_count(1)
        page.close()
