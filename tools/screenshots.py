"""Makes docs/images from real trainings of two users, on network namespaces with stand-in GPUs."""

import ctypes
import html
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness import EXAMPLES, ROOT, eventually
from lab import Lab
from screens import Tmux, chromium, open_page

IMAGES = ROOT / "docs" / "images"
CLONE_NEWNET = 0x40000000
INKS = {"31": "#ff7b72", "32": "#3ecf97", "33": "#f0b545", "35": "#b692f6", "36": "#56c8e0"}


class Showroom(Lab):  # type: ignore[misc]
    prefix = "gpu"


def terminal_page(screen: str) -> str:
    """From what tmux captures, with its escape sequences."""
    looks = {"1": "font-weight:bold", "2": "opacity:.6", "7": "background:#39415a"}
    looks |= {code: f"color:{ink}" for code, ink in INKS.items()}
    active: list[str] = []
    body = ""
    for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", screen):
        for code in codes.split(";") if not text else []:
            active = (
                []
                if code in ("", "0")
                else [each for each in active if code != "39" or each not in INKS] + [code]
            )
        body += f'<span style="{";".join(looks.get(code, "") for code in active)}">{html.escape(text)}</span>'
    style = "display:inline-block;margin:0;padding:12px;background:#0f1218;color:#e3e7ef;"
    style += "font:14px/17px 'DejaVu Sans Mono'"
    return f'<meta charset="utf-8"><pre style="{style}">{body}</pre>'


def set_scene(lab: Any) -> tuple[str, str, list[str]]:  # noqa: ANN401
    """Returns a training, an experiment, and the jobs of its best trials."""
    one, two = lab.member("user1"), lab.member("user2")
    for user in (one, two):
        user.env["PATH"] = f"{lab.dir}/venv/bin:{user.env['PATH']}"
        user.env["TORCH_CPP_LOG_LEVEL"] = "ERROR"
        shutil.copytree(EXAMPLES, user.project / "examples")
    two.submit("-J", "notebook", "--gpus", 2, "-w", "gpu4", "-t", "8h", sh="sleep 1h")
    one.submit(
        "-J", "pretrain", "--project", "language", "-w", "gpu[0-1]", "--gpus", 8, "-t", "6h", sh="sleep 1h"
    )
    experiment = two(
        "tune", "submit", "--max-trials=16", "--gpus=1", "-w", "gpu3", "examples/tune.yaml"
    ).stdout.strip()
    for host, cards, percent in [("gpu0", 8, 96), ("gpu1", 8, 93), ("gpu3", 2, 41)]:
        for card in range(cards):
            lab.gpus[host].set(card, busy=percent - card % 3)
    two("tune", "wait", experiment, timeout=900)
    training = one(
        "submit",
        "-J",
        "fashion-mnist",
        "-w",
        "gpu[2-3]",
        "--gpus",
        4,
        "--procs",
        1,
        "-t",
        "2h",
        "--",
        "python",
        "examples/fashion_mnist.py",
        "--epochs",
        30,
    ).stdout.strip()
    for host in ["gpu2", "gpu3"]:
        for card in range(4):
            lab.gpus[host].set(card, busy=78 + card)
    lab.gpus["gpu5"].set(6, ecc=1)
    lab.gpus["gpu4"].set(7, used=12000, busy=55)
    two("run", "-J", "evaluate", "--", "python", "-c", "import transformer", status=1)
    two.submit("-J", "ablation", "-N", 3, "--gpus", 6, "-t", "4h", sh="true")
    eventually(lambda: sum("loss=" in line for line in one.log(training)) >= 16)
    return (
        training,
        experiment,
        [trial["job"] for trial in two.query("tune", "show", experiment)["trials"][:4]],
    )


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp") as name:
        lab = Showroom(Path(name), 6, "idle_gpu_after: 1m\nhistory_interval: 2s\n", gpus=8)
        for gpus in lab.gpus.values():
            for card in range(8):
                gpus.set(card, busy=0)
        with lab:
            training, experiment, best = set_scene(lab)
            admin = lab.member("admin1")
            address = admin("web").stdout.strip()
            network = os.open(f"/proc/{lab.daemons['scheduler'].pid}/ns/net", os.O_RDONLY)
            if ctypes.CDLL(None).setns(network, CLONE_NEWNET) != 0:
                raise OSError("cannot enter the scheduler's network")
            with chromium("10.77.0.1") as browser, Tmux(admin, "top", rows=22, columns=110) as top:
                page = open_page(browser, address, locale="en-GB")
                page.wait_for_selector(".tile")
                for image, where, theme, ready in [
                    ("overview", "", "light", ".tile"),
                    ("job", f"jobs/{training}", "dark", ".lines div"),
                    ("experiment", f"experiments/{experiment}", "light", "tbody"),
                    ("compare", f"compare?jobs={','.join(best)}&large=accuracy", "light", ".large"),
                ]:
                    page.emulate_media(color_scheme=theme)
                    page.goto(f"{address.partition('#')[0]}#/{where}")
                    page.wait_for_selector(ready)
                    page.screenshot(
                        path=IMAGES / f"{image}.png",
                        full_page=True,
                        clip={"x": 0, "y": 0, "width": 1280, "height": 1250},
                    )
                top.shows("ablation")
                page = browser.new_page()
                page.set_content(terminal_page(top.screen("-e", "-N")))
                page.locator("pre").screenshot(path=IMAGES / "top.png")


if __name__ == "__main__":
    main()
