"""`muster top` in tmux and the web console in Chromium, on a cluster with a bit of everything."""

import re
from types import SimpleNamespace

import pytest
from harness import FOREVER, Gpus, User, eventually, gate, kill
from playwright.sync_api import expect
from screens import Tmux, chromium, open_page

MARKUP = "<img src=x onerror=alert(1)>"
TRAINING = rf"""for i in 1 2 3 4 5; do echo step $i of rank $MUSTER_RANK loss=0.$((9 - i)); done
printf '%s \033[31mred\033]0;title\007\033[2J\n1%%\r99%%\n' '{MARKUP}'
{gate("more")}; echo later news; {FOREVER}"""
SEARCH = """
name: search
command: [sh, -c, 'echo loss=1; echo loss={{x}} $0', "{{kind}}"]
tune: {parameters: {x: {min: 0.01, max: 0.9, log: true}, kind: [a, b]}, minimize: loss, max_trials: 5}
"""


@pytest.fixture
def scene(user):
    gpus = Gpus(user.home / "gpus", 8)
    user.env |= gpus.env
    config = user.write("s.yaml", "history_interval: 1s\nidle_gpu_after: 1s\nnode_timeout: 5s\n")
    cluster = user.json("up", "--nodes", 2, "--cpus", 8, "--config", config)
    gpus.set(7, ecc=1)
    scene = SimpleNamespace(user=user, gpus=gpus, cluster=cluster, url=cluster["scheduler"]["url"])
    scene.running = user.submit("-J", "training", "-N", 2, "--gpus", 2, "-t", "2h", sh=TRAINING)
    scene.failed = user.submit(
        "-J", MARKUP, sh="echo weights > $MUSTER_OUTPUT_DIR/model.txt; echo boom; exit 3"
    )
    scene.experiment = user("tune", "submit", user.write("search.yaml", SEARCH)).stdout.strip()
    user("tune", "wait", scene.experiment)
    scene.waiting = user.submit("-J", "large", "--gpus", 4, sh="true")
    user.await_log(scene.running, "99%", 2)
    eventually(lambda: user.json("top")["gpus"]["faulty"] == 1)
    return scene


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(scene, browser):
    page = open_page(browser, scene.user("web").stdout.strip())
    expect(page.get_by_text("Nodes ready")).to_be_visible()
    yield page
    page.context.close()
    assert page.faults == []


def stranger(scene):
    other = User(scene.user.home)
    other.env |= {"MUSTER_ADDR": scene.url, "MUSTER_TOKEN": scene.user.token("--user", "user2")}
    return other


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def confirm(page, label):
    page.get_by_role("button", name=label).click()
    page.get_by_role("dialog").get_by_role("button", name=label).click()


def test_top_shows_what_is_broken_who_holds_what_and_how_a_run_goes(scene):
    user = scene.user
    with Tmux(user, "top") as top:
        top.shows(
            "2/2 ready",
            "1 running, 1 waiting",
            "4 busy",
            "X 1 faulty",
            "! node-1: GPU 3 is faulty",
            "4 at 87%",
            MARKUP,
            "RESOURCES, in ",
        )
        assert re.search(r"node-0 ▆▆·· +node-1 ▆▆·X", top.screen())
        scene.gpus.set(0, busy=0)
        scene.gpus.set(2, used=9000)
        top.shows("node-0 z▆?·", "has left 1 GPU unused")
        scene.gpus.set(2, used=0)
        top.shows("RESOURCES, in ")

        top.press("Enter").shows(
            f"Job {scene.running}  training  RUNNING", "loss=0.4", f"[node-1] {MARKUP} red\n", "[node-0] 99%"
        )
        assert top("display-message", "-p", "#{pane_title}").strip() != "title"
        user.touch("more")
        top.shows("[node-1] later news")
        top.press("n", "n").shows("Log of rank 1", "step 5 of rank 1", without="of rank 0")
        top.press("/", "step 2", "Enter").shows("step 2 of", without="step 3")
        top.press("2").shows("large", "REASON")
        top.press("Down", "Enter").shows("first in line for", f"job {scene.running} of")
        top.press("Escape").shows("REASON")
        top.press("a", "/", "failed", "Enter").shows("EXIT_CODE", without="training")
        top.press("Enter").shows("exited with code 3", "\nboom")
        top.press("2", "s", "s").shows("by name")
        eventually(lambda: re.search("large.*\n.*training", top.screen()))
        top.press("r")
        eventually(lambda: re.search("training.*\n.*large", top.screen()))
        top.press("4").shows("search", "5/5")
        top.press("Enter").shows("to minimize loss", "kind")
        top.press("3", "G").shows(">node-1")
        top.press("Enter").shows("Node node-1", "FAULTY", "61C")
        top.press("?").shows("Drain the node")
        top.press("x", "1").shows("JOB", without="REPLICAS")
        top("resize-window", "-x", 150, "-y", 40)
        assert len(top.shows("REPLICAS", "PROJECT").splitlines()) == 40
        top("resize-window", "-x", 8, "-y", 3)
        top.shows(" Muster…")
        top("resize-window", "-x", 80, "-y", 24)
        top.press("q").shows("exit status 0")


def test_top_acts_after_a_confirmation_and_rides_out_a_restart(scene):
    user = scene.user
    with Tmux(user, "top", "--view", "jobs", env={"NO_COLOR": "1", "LANG": "C"}) as top:
        top.shows("large")
        top.press("c").shows(f"Cancel job {scene.running} (training)? (y/n)")
        top.press("n", "j", "h").shows(f"Hold job {scene.waiting}")
        top.press("y").shows("HELD")
        assert user.json("show", scene.running)["state"] == "RUNNING"
        top.press("h").shows("Release job")
        top.press("y").shows("RESOURCES")
        top.press("3").shows(">node-0")
        top.press("d", "new fan", "Enter").shows("DRAINING", "new fan")
        top.press("u", "y").shows("2/2 ready", "##.X")
        assert top.screen().isascii()
        assert not re.search(r"\x1b\[(\d+;)*3[0-8]", top.screen("-e"))

        top.press("2").shows("training")
        kill(scene.cluster["scheduler"]["pid"])
        top.shows("Disconnected", "training")
        top.press("c").shows("Nothing can be changed")
        user("up")
        top.shows("training", without="Disconnected")
        top.press("c", "y").shows("Done.", without="training")
    assert user.json("show", scene.running)["state"] in ("STOPPING", "CANCELLED")


def test_top_prints_one_screen_and_keeps_to_the_users_rights(scene):
    lines = scene.user("top", "--once").stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "training" in lines[-2]
    assert "\x1b" not in scene.user("top", scene.running).stdout
    assert "no job 99" in scene.user("top", 99, status=1).stderr
    with Tmux(stranger(scene), "top", scene.running) as top:
        top.shows("only its owner", without="step 1")
        top.press("c", "y")
        eventually(lambda: "only its owner" in top.screen().splitlines()[-1])
        top.press("3").shows(">node-0")
        top.press("d", "Enter").shows("only an administrator")


def test_the_web_console_shows_the_cluster_a_run_and_an_experiment(scene, page):
    user = scene.user
    expect(region(page, "Needs attention")).to_contain_text("node-1: GPU 3 is faulty")
    expect(page.locator(".map .cell.BUSY")).to_have_count(4)
    scene.gpus.set(0, busy=0)
    expect(page.locator(".map .cell.IDLE")).to_have_count(1)
    expect(region(page, "Utilisation").locator("path")).to_have_count(3)

    region(page, "Queue").get_by_role("link", name="training").click()
    log = page.get_by_role("log")
    expect(log).to_contain_text(f"[node-1] {MARKUP} red[node-1] 99%")
    expect(region(page, "Metrics").locator("figcaption")).to_have_text("loss 0.4 at step 5")
    expect(region(page, "Resources")).to_contain_text(re.compile("GPU use.*GPU memory.*CPUs busy.*Memory"))
    user.touch("more")
    expect(log).to_contain_text("later news")
    page.get_by_label("Rank").select_option("1")
    page.get_by_label("Search the whole log").press_sequentially("STEP 2")
    expect(log).to_have_text("step 2 of rank 1 loss=0.7")
    shared = page.context.new_page()
    shared.goto(page.url)
    expect(shared.get_by_role("log")).to_have_text("step 2 of rank 1 loss=0.7")
    shared.close()

    page.keyboard.press("Escape")
    page.keyboard.press("2")
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("failed\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(page.locator(".callout")).to_contain_text(re.compile("exited with code 3.*boom"))
    assert page.locator("main img").count() == 0
    with page.expect_download() as download:
        page.get_by_label("Download model.txt").click()
    assert download.value.path().read_text() == "weights\n"

    page.goto(f"{scene.url}/#/jobs/{scene.waiting}")
    expect(page.locator(".callout")).to_contain_text(
        re.compile(f"It should start in.*job {scene.running} of")
    )
    page.keyboard.press("4")
    page.get_by_role("link", name="search").click()
    for name in ["Learning curves", "Parameters"]:
        expect(region(page, name).locator("a path")).to_have_count(5)
    best = user("tune", "best", "--json", scene.experiment).stdout
    expect(region(page, "Trials").locator("tbody a").first).to_have_text(
        re.search(r'"trial": (\d+)', best)[1]
    )
    page.keyboard.press("5")
    expect(region(page, "By project")).to_contain_text("default")
    page.goto(f"{scene.url}/#/jobs/99")
    expect(page.locator("main")).to_contain_text("There is no job 99")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.keyboard.press("t")
    page.reload()
    assert page.evaluate(background) != light


def test_the_web_console_acts_and_rides_out_a_restart(scene, page):
    page.goto(f"{scene.url}/#/jobs/{scene.waiting}")
    for label, text in [
        ("Hold job", "Waiting: held"),
        ("Release job", "Waiting: resources"),
        ("Cancel job", "cancelled"),
    ]:
        confirm(page, label)
        expect(page.locator("main")).to_contain_text(text)
    page.goto(f"{scene.url}/#/nodes")
    page.get_by_role("link", name="node-1", exact=True).click()
    page.get_by_role("button", name="Drain node").click()
    page.keyboard.type("new fan\n")
    expect(page.locator(".callout")).to_contain_text("New fan")
    confirm(page, "Resume node")
    expect(page.locator(".badge").first).to_have_text("ready")

    page.goto(f"{scene.url}/#/jobs/{scene.running}")
    expect(page.get_by_role("log")).to_contain_text("99%")
    kill(scene.cluster["scheduler"]["pid"])
    expect(page.locator(".banner")).to_contain_text("has not answered")
    scene.user.touch("more")
    scene.user("up")
    expect(page.get_by_role("log")).to_contain_text("[node-1] later news")
    expect(page.locator(".banner")).to_have_count(0)
    assert page.get_by_role("log").inner_text().count("step 1 of rank 0") == 1


def test_signing_in_and_what_others_may_see(scene, browser):
    other = stranger(scene)
    address = other("web").stdout.strip()
    page = open_page(browser, address)
    expect(page.locator("header")).to_contain_text("user2")
    assert "code" not in page.url
    assert page.context.cookies() == []
    page.goto(f"{scene.url}/#/jobs/{scene.running}")
    expect(region(page, "Log")).to_contain_text("and administrators can see its log")
    expect(page.get_by_role("button", name="Cancel job")).to_have_count(0)

    late = open_page(browser, address)
    expect(late.get_by_role("alert")).to_contain_text("has been used")
    late.get_by_label("Token").fill(scene.user.token())
    late.keyboard.press("Enter")
    expect(late.locator("header")).to_contain_text("administrator")
    late.get_by_role("button", name="Sign out").click()
    expect(late.get_by_role("heading", name="Sign in")).to_be_visible()

    tokens = scene.user("admin", "token", "list").stdout.splitlines()
    scene.user(
        "admin",
        "token",
        "revoke",
        next(line for line in tokens if "user2" in line and "web console" not in line).split()[0],
    )
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    for each in [page, late]:
        assert each.faults == []
        each.context.close()


def test_the_web_console_splits_each_recovery(user, browser):
    url = user.json("up")["scheduler"]["url"]
    user.run("--max-restarts", 2, sh="[ $MUSTER_ATTEMPT = 2 ] && echo loss=1")
    page = open_page(browser, user("web").stdout.strip())
    expect(page.get_by_text("No job runs or waits")).to_be_visible()
    page.goto(f"{url}/#/jobs/1")
    rows = region(page, "Recoveries").get_by_role("row")
    # Attempt 1 has reported no metric, and so no first step.
    expect(rows).to_have_text(
        [
            re.compile("Noticing.*First step"),
            re.compile(r"^2(\d+\.\d\ds){6}$"),
            re.compile(r"^1(\d+\.\d\ds){5}$"),
        ]
    )
    page.context.close()
    assert page.faults == []


def test_the_web_console_lists_a_jobs_spares(user, browser):
    url = user.json("up", "--nodes", 2, "--gpus", 1)["scheduler"]["url"]
    user.submit("--gpus", 1, "--spares", 1, sh="sleep 600")
    user("wait", "--until", "running", user.submit("--gpus", 1, "--preemptible", sh="sleep 600"))
    eventually(lambda: user.json("show", 1)["spares"][0]["prepared"])
    page = open_page(browser, user("web").stdout.strip())
    expect(page.get_by_role("link", name="Nodes", exact=True).first).to_be_visible()
    page.goto(f"{url}/#/jobs/1")
    expect(page.get_by_text("node-1, prepared, lent to job 2")).to_be_visible()
    page.context.close()
    assert page.faults == []


def test_a_long_log_opens_at_its_end(user, browser):
    url = user.json("up")["scheduler"]["url"]
    user("wait", job := user.submit(sh="seq 1000000"))
    with Tmux(user, "top", job) as top:
        top.shows("\n999999\n1000000\n")
        top.press("PageUp").shows("scrolled back", "\n999980\n", without="\n1000000\n")
    page = open_page(browser, user("web").stdout.strip())
    expect(page.get_by_text("No job runs or waits")).to_be_visible()
    page.goto(f"{url}/#/jobs/{job}")
    expect(page.get_by_role("log").get_by_text("1000000")).to_be_visible()
    assert page.locator("#log div").count() < 100
    page.get_by_label("Search the whole log").fill("123456")
    expect(page.get_by_role("log")).to_have_text("123456")
    page.context.close()


def test_the_web_console_offers_the_workspace_of_a_running_job(unshared_cluster, browser):
    user = unshared_cluster()
    job = user.submit(sh="mkdir out; echo weights > out/model.pt; muster checkpoint; echo saved; sleep 600")
    user.await_log(job, "saved")
    page = open_page(browser, user("web").stdout.strip())
    expect(page.get_by_text("Nodes ready")).to_be_visible()
    page.goto(f"{user.json('up')['scheduler']['url']}/#/jobs/{job}")
    expect(page.get_by_text("Last saved")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_label("Download out/model.pt").click()
    assert download.value.path().read_text() == "weights\n"
    page.context.close()
    assert page.faults == []


def test_both_consoles_show_reservations_and_the_audit_log(scene, page):
    user = scene.user
    user(
        "reserve",
        "create",
        "firmware",
        "--maintenance",
        "--start=now+3days",
        "--duration=1h",
        "--note",
        MARKUP,
    )
    expect(region(page, "Reservations")).to_contain_text(MARKUP)
    user("node", "drain", "node-1", "--reason", MARKUP)
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text(
        re.compile(f"node.drain.*node-1.*{re.escape(MARKUP)}")
    )
    page.get_by_role("searchbox").fill("nobody")
    expect(page.get_by_text("There are no such entries.")).to_be_visible()
    with Tmux(user, "top") as top:
        top.shows("firmware reserves node-[0-1] for maintenance")
        top.press("5").shows("node.drain", "reservation.create")
        top.press("/", "firmware", "Enter").shows("reservation.create", without="node.drain")
