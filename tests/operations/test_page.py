"""The live page, in headless Chromium. Screenshots are left in target/screenshots."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import PATIENCE, TARGET, wire
from support.scene import CONFIG, Scene
from support.transactions import Controller

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def router(start_router):
    return start_router(CONFIG)


@pytest.fixture
def page(router):
    """Fails the test if the page throws, or asks anyone but the router for anything."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, errors, urls = browser.new_page(viewport={"width": 1400, "height": 900}), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"http://{router.http_address}/")
        yield page
        browser.close()
    assert errors == [] and all(url.startswith(f"http://{router.http_address}/") for url in urls)


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_the_first_look_shows_which_links_are_stuck_and_why(kafka, router, clients, page):
    expect(page.locator("#tree")).to_contain_text("No client is connected")
    scene = Scene(kafka, router, clients, "")
    scene.until(lambda: len(router.links(q="checkout")[0]["rates"]) >= 5)
    rows = page.locator("tr.link")
    expect(page.locator("#verdict")).to_have_text("3 links stalled")
    expect(rows.locator(".name")).to_have_text(
        ["refunds", "ledger", "audit", "checkout", "kitchen"]
    )
    expect(rows.nth(0)).to_contain_text("a dead letter cannot be written")
    expect(rows.nth(1)).to_contain_text("partition 1 offset 17")
    expect(rows.nth(1)).to_contain_text("payments[1] lag 383")
    expect(rows.nth(2)).to_contain_text("no credit")
    expect(rows.nth(3)).to_contain_text("orders[2] queue")
    expect(page.locator("#detaches")).to_contain_text("enmasse:partition-not-exists")
    assert len(rows.nth(3).locator("polyline").get_attribute("points").split()) >= 4

    light = background(page)
    page.screenshot(path=TARGET / "screenshots/light.png", full_page=True)
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=TARGET / "screenshots/dark.png", full_page=True)
    assert background(page) != light
    page.click("#theme")
    page.reload()
    expect(rows).to_have_count(5)
    assert background(page) == light

    page.click("[data-sort=name]")
    expect(rows.locator(".name")).to_have_text(
        ["audit", "checkout", "kitchen", "ledger", "refunds"]
    )
    page.click("#states >> text=no credit")
    expect(rows.locator(".name")).to_have_text(["audit"])
    page.fill("#search", "BILLING payments")
    expect(rows.locator(".name")).to_have_text(["ledger"])

    router.kill()
    expect(page.locator("#verdict")).to_contain_text("The router does not answer")


def test_names_that_look_like_markup_stay_text(kafka, router, clients, page):
    markup = "<img src=x onerror=alert(1)><b>"
    amqp = clients.connect(router, container=markup)
    amqp.receiver(f"{kafka.topic()}/group.id/{markup}", name=markup)
    amqp.sender(markup, name=markup).refusal()
    for part in ("tr.parent", "tr.link", "#groups", "#detaches"):
        expect(page.locator(part)).to_contain_text(markup)
    assert page.locator("img, b").count() == 0


def test_transactions_show_once_there_is_one(kafka, router, clients, page):
    amqp = clients.connect(router)
    expect(page.locator("tr.parent").first).to_be_visible()
    expect(page.locator("#transactions")).to_be_hidden()
    controller, sender = Controller(amqp), amqp.sender(kafka.topic())
    transactions = [controller.declare() for _ in range(6)]
    for transaction in transactions:
        transaction.send(sender, "x")
    assert [transactions[0].commit(), *(it.roll_back() for it in transactions[1:3])] == [None] * 3
    expect(page.locator("#transactions td.number")).to_have_text(["3", "1", "2", "0", "0"])
    page.screenshot(path=TARGET / "screenshots/transactions.png")


def test_one_stalled_link_among_10_000_is_on_top(kafka, router, clients, page, group):
    crowd = wire.many_senders(router, 9999)
    clients.connect(router).receiver(f"{kafka.topic(values=['x'])}/group.id/{group}", name="needle")
    rows = page.locator("tr.link")
    expect(rows.first).to_contain_text("needle")
    expect(page.locator("#range")).to_have_text("1 to 50 of 10,000")
    page.screenshot(path=TARGET / "screenshots/crowd.png")
    page.click("#next")
    expect(page.locator("#range")).to_have_text("51 to 100 of 10,000")
    expect(rows).to_have_count(50)
    page.fill("#search", "l998")
    expect(rows).to_have_count(10)
    crowd.socket.close()
