"""Metrics, comparisons, shells and ports in the consoles."""

import re
import shutil
import subprocess

import pytest
from harness import EXAMPLES, FOREVER, eventually
from playwright.sync_api import expect
from screens import Tmux, chromium, open_page

TRAINING = """import os, sys
rate, attempt = float(sys.argv[2]), int(os.environ["MUSTER_ATTEMPT"])
for step in range(40 * attempt, 101 if attempt else 50):
    print({"step": step, "epoch": step / 50, "loss": (1 - rate) ** step * (1 + step % 2)})
print(f"test_accuracy={rate + 0.5}" * attempt)
sys.exit(not attempt)
"""
# It answers with the request's head.
ECHO = """import http.server, os
class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        body = str(self.headers).encode() + self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
    do_POST = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["MUSTER_PORT_ECHO"])), Echo)
print("serving", flush=True)
server.serve_forever()
"""


@pytest.fixture
def page(unshared):
    with chromium() as browser:
        page = open_page(browser, unshared("web").stdout.strip())
        expect(page.get_by_text("Nodes ready")).to_be_visible()
        page.visit = lambda place: page.goto(f"{unshared.cluster['scheduler']['url']}/#/{place}")
        yield page
        assert page.faults == []


def test_jobs_are_picked_in_the_list_and_share_their_charts(unshared, page):
    unshared.write("train.py", TRAINING)
    for rate in ["0.01", "0.1"]:
        unshared("run", "--max-restarts", 1, "--", "python", "train.py", "--lr", rate)
    page.visit("jobs")
    expect(page.get_by_text("python train.py --lr 0.01")).to_be_visible()
    page.get_by_role("button", name="Metrics…").click()
    page.get_by_label("test_accuracy").check()
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("cell", name="0.51", exact=True)).to_be_visible()
    for count, job in enumerate("12", 1):
        page.get_by_label(f"Compare job {job}").click()
        expect(page.get_by_role("button", name=f"Compare {count} job")).to_be_visible()
    page.get_by_role("button", name="Compare 2 jobs").click()
    expect(page.get_by_role("region", name="What differs").locator("th")).to_have_text(
        ["Job", "Name", "State", "Run time", "--lr"]
    )
    expect(page.get_by_role("row", name="test_accuracy 0.51 0.6")).to_be_visible()
    chart, caption = page.get_by_role("img", name="loss"), page.locator("figcaption")
    expect(chart.locator("path")).to_have_count(2)
    expect(chart.locator("line.mark")).to_have_count(2)
    expect(caption).to_have_text(re.compile(r"1\s0\.366.*2\s2\.66e-5 at step 100"))
    page.get_by_role("link", name="Epoch", exact=True).click()
    expect(caption).to_contain_text("at epoch 2")
    page.get_by_role("link", name="Log", exact=True).click()
    expect(chart.get_by_text("1e-4")).to_be_visible()
    page.get_by_label("Smoothing").fill("0.9")
    expect(chart.locator("path")).to_have_count(4)
    box = chart.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.505, box["y"] + 50)
    page.mouse.up()
    expect(caption).to_contain_text("\N{MULTIPLICATION SIGN}")
    page.mouse.move(0, 0)
    expect(caption).to_have_text(re.compile("at epoch 1$"))


def test_top_draws_sparklines_and_opens_a_shell(unshared):
    job = unshared.submit(
        "-e", "NOTE=inside", sh=f"for n in 8 7 6 5 4 3 2 1; do echo loss=$n; done; echo size=3; {FOREVER}"
    )
    with Tmux(unshared, "top", job) as top:
        top.shows("█▇▆▅▄▃▂▁", "size=3", "x shell")
        top.press("x").shows(without="HISTORY")
        top.press("echo $NOTE-$MUSTER_JOB_ID", "Enter").shows(f"inside-{job}")
        top.press("C-c").shows("^C")
        top.press("exit", "Enter").shows("HISTORY")
        top.press("q").shows("exit status 0")


def open_port(page, job, name):
    page.visit(f"jobs/{job}")
    with page.context.expect_page() as opened:
        page.get_by_role("button", name=f"Open {name}").click()
    opened.value.wait_for_url(re.compile(r"https://[^/]*/(?!\.muster)"))
    return opened.value


def test_a_port_has_its_own_origin_and_only_its_owners_browser_gets_in(unshared, page):
    unshared.write("echo.py", ECHO)
    jobs = [unshared.submit("--port", "echo", "--port", "mute", sh="python echo.py") for _ in range(2)]
    for job in jobs:
        unshared.await_log(job, "serving")
    first, second = (open_port(page, job, "echo") for job in jobs)
    assert len({each.evaluate("location.origin") for each in [page, first, second]}) == 3
    assert second.evaluate("[localStorage.length, document.cookie, window.opener]") == [0, "", None]
    post = "fetch('/', {method: 'POST', body: 'x'.repeat(1e6)}).then((answer) => answer.text())"
    for _ in range(2):
        echoed = second.evaluate(post)
        assert echoed.endswith("\n" + "x" * 10**6)
        assert "Host: localhost:" in echoed
        assert "muster" not in echoed
    second.evaluate("(url) => fetch(url + 'foreign', {mode: 'no-cors', credentials: 'include'})", first.url)
    stranger = subprocess.check_output(["curl", "-sk", first.url + "foreign"], text=True, env={})
    assert "not signed in" in stranger
    first.evaluate("fetch('/own')")
    unshared.await_log(jobs[0], "/own")
    assert "foreign" not in unshared("logs", jobs[0]).stdout
    expect(open_port(page, jobs[0], "mute").locator("body")).to_contain_text(
        "nothing answers at the port mute"
    )
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    eventually(
        lambda: "has been closed" in first.evaluate("fetch('/').then((answer) => answer.text(), () => '')")
    )


@pytest.mark.slow
def test_tensorboard_and_jupyter_work_in_the_browser(unshared, page):
    job = unshared("submit", shutil.copy(EXAMPLES / "notebook.sh", unshared.home)).stdout.strip()
    unshared.await_log(job, "Press CTRL+C")
    unshared.await_log(job, "is running at")
    expect(open_port(page, job, "tensorboard").get_by_text("No dashboards are active")).to_be_visible()
    lab = open_port(page, job, "jupyter")
    lab.locator("#password_input").fill(unshared.log(job, "--raw")[0].removeprefix("token="))
    lab.keyboard.press("Enter")
    lab.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
    expect(lab.get_by_text("| Idle")).to_be_visible()
    lab.locator(".jp-Cell .cm-content").fill("import os; os.environ['MUSTER_JOB_NAME'] * 2")
    lab.keyboard.press("Shift+Enter")
    expect(lab.get_by_text("'notebooknotebook'")).to_be_visible()
