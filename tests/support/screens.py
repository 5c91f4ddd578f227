"""A terminal and a browser, for the consoles."""

import contextlib
import shlex
import shutil
import subprocess
import tempfile

from harness import PATIENCE, eventually
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000)


class Tmux:
    """`muster ARGS` in a tmux server of its own."""

    def __init__(self, user, *args, rows=24, columns=80, env=None):
        self.dir = tempfile.TemporaryDirectory(prefix="tmux-")
        self.env = user.env | (env or {})
        command = shlex.join(map(str, [*user.prefix, user.programs / "muster", *args]))
        self("new-session", "-d", "-x", columns, "-y", rows, f"{command}; echo exit status $?; read _")
        self("set-option", "-s", "escape-time", 0)

    def __call__(self, *args):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self.dir.name}/socket", *map(str, args)]
        return subprocess.check_output(command, env=self.env | {"SHELL": "/bin/bash"}, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.screen())
        self("kill-server")
        self.dir.cleanup()

    def screen(self, *options):
        return self("capture-pane", "-p", *options)

    def press(self, *keys):
        self("send-keys", *keys)
        return self

    def shows(self, *texts, without=None):
        def look():
            screen = self.screen()
            return all(text in screen for text in texts) and not (without and without in screen) and screen

        return eventually(look)


@contextlib.contextmanager
def chromium(host="127.0.0.1"):
    """It can reach that host alone."""
    with sync_playwright() as playwright:
        options = [f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {host}", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)
        yield browser
        browser.close()


def open_page(browser, url, **options):
    """In a profile of its own. `faults` collects what its scripts throw, and what its policy blocks."""
    context = browser.new_context(
        ignore_https_errors=True, viewport={"width": 1280, "height": 900}, **options
    )
    page = context.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error.stack))
    page.on(
        "console",
        lambda line: (
            line.type == "error" and "Failed to load" not in line.text and page.faults.append(line.text)
        ),
    )
    page.goto(url)
    return page
