"""The dashboard's server, and its page in a browser."""

import http.client
import json
import os
import re
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest

import zrt
from tests.status.support import wait_for_file, wait_until
from tools.screenshot.browser import chromium, dashboard, new_page, running


@pytest.fixture(scope="module")
def server():
    with dashboard() as process:
        yield process


def request(server, path, method="GET", **headers):
    url = urlsplit(server.address)
    connection = http.client.HTTPConnection(url.netloc, timeout=30)
    try:
        connection.request(method, path.replace("/SECRET", url.path[:-1]), headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def test_it_listens_on_loopback_only(server):
    listening = [c for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("path", "method", "headers", "status"),
    [
        ("/SECRET/", "GET", {}, 200),
        ("/SECRET", "GET", {}, 308),
        ("/SECRET/state?window=%FF&job=none", "GET", {"Host": "localhost:1234"}, 200),
        ("/SECRET/stack?process=1", "GET", {}, 200),
        ("/", "GET", {}, 403),
        ("/state", "GET", {}, 403),
        ("/%C3%A9/state", "GET", {}, 403),
        ("/SECRETx/state", "GET", {}, 403),
        ("/SECRET/state", "GET", {"Host": "other.example"}, 403),
        ("/SECRET/state", "GET", {"Host": "localhost.other.example"}, 403),
        ("/SECRET/state", "POST", {}, 405),
        ("/SECRET/../server.py", "GET", {}, 404),
    ],
)
def test_it_answers_only_its_owner(server, path, method, headers, status):
    assert request(server, path, method, **headers)[0] == status


def test_a_port_that_is_taken_is_one_message(server):
    port = urlsplit(server.address).port
    with running("-m", "zrt", "dashboard", "--port", port, stderr=subprocess.PIPE) as second:
        assert second.communicate()[1].splitlines() == [
            f"zrt: UNAVAILABLE: Port {port} is in use. Leave out --port."
        ]


@pytest.mark.slow
def test_a_job_stays_after_its_end(server, tmp_path):
    def view():
        jobs = json.loads(request(server, "/SECRET/state")[1])["jobs"]
        for job in (job for job in jobs if job["pid"] == os.getpid()):
            state = json.loads(request(server, f"/SECRET/state?job={job['id']}&window=60")[1])
            if "divmod" in [function["name"] for function in state["job"]["functions"]]:
                return state
        return None

    with zrt.Executor(1) as executor:
        assert executor.submit(divmod, 1, 0).exception()
        executor.submit(wait_for_file, tmp_path / "go")
        try:
            wait_until(lambda: len((view() or {}).get("bars", ())) == 2)
        finally:
            (tmp_path / "go").touch()
        list(executor.map(abs, range(5000)))
    state = wait_until(lambda: (state := view())["job"]["state"] == "ended" and state)
    assert [function["done"] for function in state["job"]["functions"]] == [0, 1, 5000]
    assert "ZeroDivisionError" in state["failures"][0]["text"]
    assert sum(bar[5] for bars in state["bars"].values() for bar in bars) == 5002


MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
JOB = f"""
import os, sys, time, zrt

def quick(number):
    return number

def slow(number):
    time.sleep(0.05)
    return number

def marked():
    raise ValueError({MARKUP!r})

def waits_here():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)

marked.__qualname__ = {MARKUP!r}
with zrt.Executor(2) as executor:
    executor.submit(marked).exception()
    executor.submit(waits_here)
    for _ in zrt.stream(range(10**6), executor=executor).map(quick).map(slow, workers=1):
        if os.path.exists(sys.argv[1]):
            break
"""


@pytest.mark.slow
@pytest.mark.skipif(not chromium(), reason="it needs Chromium")
def test_the_page_in_a_browser(tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect
    expect.set_options(timeout=30_000)
    (script := tmp_path / "job.py").write_text(JOB)
    with dashboard() as server, new_page() as page, running(script, tmp_path / "go") as job:
        faults, requested = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(server.address)
        page.locator("nav a", has_text=str(job.pid)).press("Enter")
        expect(page.locator("#about")).to_contain_text(f"pid {job.pid}")
        expect(page.locator(".is-slowest .name")).to_have_text("map(slow)")
        expect(page.locator("#failed")).to_have_text("1")
        expect(page.locator("#limit")).to_contain_text("GiB")

        expect(page.locator("#functions .name").first).to_have_text(MARKUP)
        page.locator("#failures summary").press("Enter")
        expect(page.locator("#failures pre")).to_be_visible()
        expect(page.locator("#failures pre")).to_contain_text("in marked")
        expect(page.locator("#failures .message")).to_have_text(f"ValueError: {MARKUP}")
        expect(page.locator("#job img, #job b")).to_have_count(0)

        row = page.locator("#processes button", has_text="waits_here")
        is_drawn = "c => c.getContext('2d').getImageData(c.width - 3, 2, 1, 1).data[3] > 0"
        wait_until(lambda: row.locator("canvas").evaluate(is_drawn))
        row.press("Enter")
        expect(page.locator("#stack-text")).to_contain_text("in waits_here")
        page.keyboard.press("Escape")
        done = page.locator("#done").inner_text()
        expect(page.locator("#done")).not_to_have_text(done)
        expect(row).to_be_focused()

        backgrounds = set()
        for scheme, width in ("light", 1280), ("dark", 360):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2

        (tmp_path / "go").touch()
        assert job.wait() == 0
        expect(page.locator("#state")).to_have_text("ended")
        expect(page.locator("#functions .name").first).to_have_text(MARKUP)

        # An open traceback does not follow the reader to another job.
        other = page.request.get(f"{server.address}state").json() | {"chosen": "x", "failures": []}
        page.route(re.compile("/state"), lambda route: route.fulfill(json=other))
        expect(page.locator("#failures details")).to_have_count(0)

        # Other tests' jobs may be running, so the server cannot be relied on to have none.
        nothing = {"jobs": [], "now": 0, "target": None, "problem": ""}
        page.route(re.compile("/state"), lambda route: route.fulfill(json=nothing))
        expect(page.locator("#empty")).to_be_visible()
        page.unroute_all()
        page.locator("#failures-title").scroll_into_view_if_needed()
        server.kill()
        expect(page.locator("#lost")).to_contain_text("zrt dashboard", use_inner_text=True)
        expect(page.locator("#lost")).to_be_in_viewport()
        assert page.title() != "run"
    assert faults == []
    assert all(url.startswith(server.address) for url in requested)
