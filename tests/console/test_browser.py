"""An operator at work in headless Chromium, over a whole running pipeline."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tarry_ops.local.ports import LOOPBACK
from tests.console.chromium import FLAGS, find_chromium
from tests.console.visiting import TOKEN, Visitor, start_console
from tests.support.project import shop_event, signed_headers
from tests.support.waiting import wait_until

# The first test may have to install the browser.
pytestmark = pytest.mark.timeout(900)
expect.set_options(timeout=45_000)

AUTOMATIONS = """
from pathlib import Path
from ledger import record
from tarry import automation

@automation(source="shop", types="order.paid", owner="fulfilment", attempts=1)
async def ship(event):
    if "fault" in event.data["data"] and not Path(f"mended-{event.entity}").exists():
        raise ValueError(event.data["data"]["fault"])
    record(event, shipped=True)

@automation(source="shop", types="order.rated", grace="1h")
async def thank(event): ...

@automation(source="shop", types=["*<*"], attempts=1)
async def echo(event):
    raise ValueError(event.data["data"]["fault"])
"""
HOSTILE = "\"'></title></pre><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}"


@pytest.fixture(scope="module")
def shop(make_module_project):
    project = make_module_project(AUTOMATIONS)
    project.up("ingest", "worker")
    return project


@pytest.fixture(scope="module")
def console(shop):
    return start_console(shop)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)


@pytest.fixture(scope="module")
def open_page(browser, console):
    def open_page(**options):
        page = browser.new_context(base_url=console.url, **options).new_page()
        page.set_default_timeout(60_000)
        page.goto(f"/changes?token={TOKEN}")
        return page

    return open_page


@pytest.fixture(scope="module")
def tab(open_page):
    return open_page()


@pytest.fixture
def page(tab):
    """Fails the test on an error of the console's script, or a breach of its own policy."""
    complaints = []

    def on_message(message):
        if "Content Security Policy" in message.text:
            on_error(message.text)

    def on_error(error):
        complaints.append(error)

    tab.on("pageerror", on_error)
    tab.on("console", on_message)
    tab.goto("/changes")
    yield tab
    tab.remove_listener("pageerror", on_error)
    tab.remove_listener("console", on_message)
    assert complaints == []


def wait_listed(console, id, status):
    visitor = Visitor(console)
    wait_until(lambda: b"/event?" in visitor.get("/events", ids=id, statuses=status).body)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def test_the_form_signs_in_to_the_page_that_was_asked_for_and_out_again(open_page):
    page = open_page(java_script_enabled=False)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto("/automation?name=thank")
    page.get_by_label("Console token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this console's token")
    page.get_by_label("Console token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("thank")
    page.context.close()


def test_an_event_is_found_by_its_id_and_shown_without_its_signature(shop, console, page):
    event = shop_event("evt_found", entity="order-1", colour="teal")
    headers = signed_headers(event.id, event.body)
    shop.post_raw(event.body, headers | {"authorization": "Bearer sesame"})
    wait_listed(console, "evt_found", "processed")
    search(page, " evt_found ")
    expect(page.get_by_role("region", name="Payload")).to_contain_text('"colour": "teal"')
    expect(page.get_by_role("article")).to_contain_text(re.compile(r"ship\s*processed"))
    assert "webhook-id" in page.content()
    assert headers["webhook-signature"].removeprefix("v1,") not in page.content()
    assert "sesame" not in page.content()


def test_an_entitys_queue_counts_down_and_can_be_cancelled(shop, console, page):
    for id in ("first", "second"):
        shop.post(id, type="order.rated", entity="order-2")
    wait_listed(console, "second", ["waiting", "received"])
    search(page, "order-2")
    queue = page.get_by_role("region", name="Queue in thank")
    expect(queue.get_by_role("link")).to_have_text(["first", "second"])
    countdown = queue.locator("time").first
    expect(countdown).to_have_text(re.compile(r"^in 5\dm"))
    page.evaluate("delete document.querySelector('main').dataset.live")  # so only ticks change it
    expect(countdown).not_to_have_text(countdown.inner_text())

    page.get_by_role("link", name="Cancel these").click()
    page.get_by_role("button", name="Cancel 2 events").click()
    wait_listed(console, "second", "cancelled")


def test_a_dead_letter_is_followed_from_the_first_screen_to_its_redrive(shop, page):
    page.goto("/")
    shop.post("evt_dead", entity="order-3", fault="the carrier has no such postcode")
    finding = page.get_by_role("listitem").filter(has_text="ship has 1 dead letter")
    expect(finding).to_contain_text("ValueError: the carrier has no such postcode")
    expect(finding).to_contain_text("Owner fulfilment")
    finding.get_by_role("link", name="Review").click()
    expect(page.get_by_role("region", name="Traceback")).to_contain_text("in ship")

    shop.write("mended-order-3", "")
    page.get_by_role("link", name="Redrive").click()
    confirm = page.get_by_role("button", name="Redrive 1 dead letter")
    page.get_by_label("Include uncertain events").check()
    expect(confirm).to_be_disabled()
    page.get_by_role("button", name="Update the preview").click()
    expect(confirm).to_be_enabled()
    assert shop.ledger(id="evt_dead") == []
    confirm.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Redrive ordered for 1 event")
    shop.wait_for_ledger(id="evt_dead", shipped=True)


def test_an_automation_is_paused_and_resumed(shop, console, page):
    page.goto("/")
    page.get_by_role("region", name="Automations").get_by_role("link", name="ship").click()
    page.get_by_label("Reason").fill("carrier maintenance")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("heading", name="ship is paused")).to_be_visible()
    expect(page.get_by_role("listitem").first).to_contain_text("carrier maintenance (console from")
    wait_until(lambda: shop.services[1].logged("paused"))

    shop.post("evt_held")
    visitor = Visitor(console)
    wait_until(lambda: "the automation is paused" in visitor.read("/event", id="evt_held"))
    assert shop.ledger(id="evt_held") == []
    page.get_by_role("button", name="Resume").click()
    shop.wait_for_ledger(id="evt_held")


def test_a_replay_reruns_only_when_asked_to(shop, console, page):
    shop.post("evt_again", entity="order-5")
    wait_listed(console, "evt_again", "processed")
    page.goto("/automation?name=ship")
    page.get_by_label("Entity", exact=True).fill("order-5")
    page.get_by_role("button", name="Preview replay").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing to replay")
    page.get_by_label("Rerun events that have already run").check()
    page.get_by_role("button", name="Update the preview").click()
    page.get_by_role("button", name="Replay 1 event").click()
    shop.wait_for_ledger(2, id="evt_again")


def test_script_in_an_id_type_entity_payload_error_or_reason_stays_text(shop, console, open_page):
    # Without the policy, so that escaping is shown to be enough.
    page = open_page(bypass_csp=True)

    def shows_it_as_text(heading):
        expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
        expect(page.get_by_role("main")).to_contain_text("</title></pre><script>window.ran=")
        assert page.locator("script").count() == page.locator("img").count() == 1
        assert page.evaluate("window.ran") is None

    assert shop.post(HOSTILE, type=HOSTILE, entity=f"e{HOSTILE}", fault=HOSTILE).status == 200
    wait_listed(console, HOSTILE, "dead")
    search(page, HOSTILE)
    shows_it_as_text(HOSTILE)
    search(page, f"e{HOSTILE}")
    shows_it_as_text(f"e{HOSTILE}")
    search(page, f"absent{HOSTILE}")
    shows_it_as_text("absent")
    for name, heading in [
        ("Events", "Events"),
        ("Overview", "attention"),
        ("Dead letters", "dead letter"),
        ("Inspect", "Dead letters"),
        ("Redrive…", "Redrive 1 dead letter"),
    ]:
        page.get_by_role("link", name=name, exact=True).click()
        shows_it_as_text(heading)
    page.goto("/automation?name=echo")
    page.get_by_label("Reason").fill(f"why{HOSTILE}")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("region", name="Changes")).to_contain_text(f"why{HOSTILE}")
    shows_it_as_text("echo")
    page.context.close()


def test_no_page_is_wider_than_a_phone(shop, console, open_page):
    page, long = open_page(viewport={"width": 360, "height": 700}), "w" * 200
    shop.post(long, entity=long, fault=long)
    wait_listed(console, long, "dead")
    lists = "/", "/events", "/dlq", "/letters", "/rejections", "/changes", "/automation?name=ship"
    own = f"/event?id={long}", f"/entity?source=shop&entity={long}", f"/redrive?ids={long}"
    for path in (*lists, *own):
        assert page.goto(path).status == 200
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.context.close()


def test_a_page_on_another_port_cannot_pause_even_with_the_forms_own_fields(console, page):
    csrf = page.locator("[name=csrf]").first.input_value()
    form = f"""<form method="post" action="{console.url}/automation?name=thank">
        <input name="csrf" value="{csrf}"><button name="pause">Go</button></form>"""

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n{form}".encode())

    with ThreadingHTTPServer((LOOPBACK, 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://{LOOPBACK}:{server.server_port}/")
        page.get_by_role("button", name="Go").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Nothing was changed")
        server.shutdown()
    page.goto("/automation?name=thank")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()


def test_a_rejection_is_explained(shop, page):
    page.goto("/rejections")
    assert shop.post_raw(b"{}", signed_headers("forged", b"[]")).status == 401
    expect(page.get_by_role("row").filter(has_text="mismatch")).to_contain_text("shop")


def test_an_open_page_says_so_when_the_console_has_stopped(console, page):
    page.goto("/")
    assert console.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    console.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert page.reload().status == 200
