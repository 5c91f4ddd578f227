"""--warm gives the result of a cold start, or starts cold and says why. The libraries are made up."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import pytest
from conda_forge import conda_package
from harness import eventually
from images import make_image

# It tells of each import of it.
LIBRARY = """
import os
open(os.environ["NOTES"], "a").write(f"{os.getpid()}\\n")
"""
PROGRAM = """
import os, sys, time
{before}
import library
{after}
print("ran", os.environ["MUSTER_ATTEMPT"], os.getpid(), getattr(library, "VALUE", None), flush=True)
if os.environ["MUSTER_ATTEMPT"] == "0":
    time.sleep(600)
"""


class Lab:
    """A user whose Python has an installed module called `library`."""

    def __init__(self, user, python=sys.executable):
        self.user = user
        self.notes = user.outside(".notes")
        subprocess.run([python, "-m", "venv", "--without-pip", user.outside("venv")], check=True)
        self.python = user.outside("venv/bin/python")
        [self.site] = user.outside("venv").glob("lib/*/site-packages")

    def submit(self, library="", before="", after="", options=(), command=None):
        (self.site / "library.py").write_text(LIBRARY + textwrap.dedent(library))
        self.user.write("train.py", PROGRAM.format(before=before, after=after))
        options = ["--warm", "--max-restarts", 1, "-e", f"NOTES={self.notes}", *options]
        self.job = self.user("submit", *options, "--", *(command or [self.python, "train.py"])).stdout.strip()
        self.user.await_log(self.job, "ran 0")

    def await_waiter(self):
        """Until a second process has imported the library. Returns its pid."""
        return eventually(lambda: len(pids := self.notes.read_text().split()) > 1 and int(pids[-1]))

    def restart(self):
        """Returns Muster's lines in the next attempt's log, its pid, and the library's VALUE."""
        [process] = self.user.json("show", self.job)["replicas"][0]["processes"]
        os.kill(process["pid"], signal.SIGKILL)
        self.user("wait", self.job)
        *notes, last = self.user.log(self.job, "--raw")
        _, attempt, pid, value = last.split(maxsplit=3)
        assert attempt == "1"
        return "\n".join(notes), int(pid), value


@pytest.fixture
def lab(unshared):
    return Lab(unshared)


def test_the_waiter_becomes_the_next_process_and_runs_no_code_of_the_users_before(lab):
    ran = lab.user.outside("ran")
    lab.user.write("helper.py", f"open('{ran}', 'a').write('helper\\n')")
    lab.submit(
        library="VALUE = os.environ['MODE']; os.environ['SET_BY_LIBRARY'] = 'yes'; print('importing')",
        before="import helper; os.environ['MODE'] = 'fast'",
        after="print([name for name in os.environ if name.endswith(('WARM', 'WAITING', 'PYTHONPATH'))],"
        " os.environ['SET_BY_LIBRARY'], sys.argv, [path for path in sys.path if 'replicas' in path])",
    )
    waiter = lab.await_waiter()
    assert ran.read_text() == "helper\n"
    notes, pid, value = lab.restart()
    assert (pid, value) == (waiter, "fast")
    assert notes.splitlines() == [
        "importing",
        "muster: warm start, with 1 modules imported ahead",
        "[] yes ['train.py'] []",
    ]


@pytest.mark.parametrize(
    ("library", "before", "value", "reason"),
    [
        (
            "VALUE = os.environ['MUSTER_ATTEMPT']",
            "",
            "1",
            "MUSTER_ATTEMPT has changed, which importing library has read",
        ),
        (
            "ALL = dict(os.environ); VALUE = ALL['MUSTER_ATTEMPT']",
            "",
            "1",
            "has changed, which importing library has read",
        ),
        (
            "VALUE = os.environ['MODE']",
            "os.environ['MODE'] = 'mode' + os.environ['MUSTER_ATTEMPT']",
            "mode1",
            "the program has set MODE differently before it imports library",
        ),
        (
            "VALUE = os.environ.get('MODE')",
            "if os.environ['MUSTER_ATTEMPT'] == '0': os.environ['MODE'] = 'first'",
            "None",
            "the program has set MODE differently",
        ),
    ],
)
def test_an_import_that_would_differ_now_is_done_again(lab, library, before, value, reason):
    lab.submit(library=library, before=before)
    lab.await_waiter()
    notes, _, seen = lab.restart()
    assert seen == value
    assert "muster: cold start, as " in notes
    assert reason in notes


def test_a_library_that_only_searches_the_variables_stays_warm(lab):
    lab.submit(library="VALUE = [value for name, value in os.environ.items() if name.startswith('LIBRARY_')]")
    lab.await_waiter()
    assert "warm start" in lab.restart()[0]


def test_a_package_that_is_installed_over_an_imported_one_is_found(lab):
    lab.submit(library="VALUE = 'old'")
    lab.await_waiter()
    # Python prefers a directory to a file of the same name.
    (lab.site / "library").mkdir()
    (lab.site / "library/__init__.py").write_text("VALUE = 'new'")
    assert lab.restart()[2] == "new"


def test_a_file_that_has_changed_since_the_import_is_read_again(lab):
    settings = lab.user.outside("settings")
    settings.write_text("old")
    lab.submit(library=f"VALUE = open('{settings}').read(); open(os.environ['NOTES'], 'a').write('0 ')")
    eventually(lambda: lab.notes.read_text().split().count("0") == 2)
    settings.write_text("newer")
    notes, _, value = lab.restart()
    assert (value, notes) == ("newer", f"muster: cold start, as {settings} has changed")


@pytest.mark.parametrize(
    ("library", "before", "value", "reason"),
    [
        (
            "import random; VALUE = random.randrange(1000)",
            "import random; random.seed(1)",
            "137",
            "draws random numbers",
        ),
        (
            "from json import dumps; VALUE = dumps(1)",
            "import json, other; json.dumps = lambda _: 'patched'",
            "patched",
            "has patched json",
        ),
        ("import helper; VALUE = helper.ATTEMPT", "", "1", "helper.py"),
        ("import socket; VALUE = 1; KEPT = socket.socket()", "", "1", "opens a socket"),
        ("open('log.txt', 'w').close(); VALUE = 1", "", "1", "it writes"),
        (
            "import logging; logging.basicConfig(); VALUE = logging.root.level",
            "import logging; logging.basicConfig(level=10)",
            "10",
            "sets up logging",
        ),
        ("import other; VALUE = other.SCALE", "other.SCALE = 2", "2", "has patched other"),
        (
            "import sys; VALUE = sys.modules['absent']",
            "sys.modules['absent'] = None",
            "None",
            "has patched absent",
        ),
        ("VALUE = os.getcwd()", "os.chdir('/')", "/", "changed its directory"),
        (
            "import sys; OUT = sys.stderr; VALUE = OUT is sys.stdout",
            "sys.stderr = sys.stdout",
            "True",
            "sys.stderr",
        ),
        (
            "import multiprocessing; LOCK = multiprocessing.Lock(); VALUE = 1",
            "import multiprocessing; multiprocessing.set_start_method('fork')",
            "1",
            "sets up multiprocessing",
        ),
    ],
)
def test_an_import_that_cannot_be_done_ahead_is_left_to_the_program(lab, library, before, value, reason):
    lab.user.write("helper.py", "import os; ATTEMPT = os.environ['MUSTER_ATTEMPT']")
    (lab.site / "other.py").write_text(LIBRARY + "SCALE = 1")
    lab.submit(library=library, before=f"import other\n{before}")
    # Where it is the waiter that finds this out, it starts again, and imports `other` a second time.
    imports = 5 if reason.startswith(("it writes", "sets up")) else 3
    eventually(lambda: len(lab.notes.read_text().split()) >= imports)
    notes, _, seen = lab.restart()
    assert seen == value
    assert "warm start" in notes
    assert "library cannot be imported ahead" in notes
    assert reason in notes


def test_the_start_of_cuda_is_no_patch(lab):
    (lab.site / "torch").mkdir()
    (lab.site / "torch/cuda.py").write_text("default_generators = ()")
    lab.submit(before="import torch.cuda; torch.cuda.default_generators = (object(),)")
    lab.await_waiter()
    assert re.fullmatch(r"muster: warm start, with \d+ modules imported ahead", lab.restart()[0])


def test_loggers_are_as_after_a_cold_import(lab):
    lab.submit(
        library="import logging; LOG = logging.getLogger('library'); LOG.setLevel(30)",
        before="import logging.config; logging.config.dictConfig({'version': 1})\n"
        "logging.getLogger('library').setLevel(40)",
        after="library.VALUE = (library.LOG.disabled, library.LOG.level)",
    )
    lab.await_waiter()
    notes, _, value = lab.restart()
    assert ("warm start" in notes, value) == (True, "(False, 30)")


@pytest.mark.slow
def test_a_busy_waiter_hides_no_hang(lab):
    busy = "while b'MUSTER_WAITING=' in open('/proc/self/environ', 'rb').read(): pass"
    lab.submit(library=busy, options=["--max-restarts", 0, "--hang-timeout", 8])
    lab.user("wait", lab.job, status=None)
    assert (lab.user.json("show", lab.job)["reason"], len(lab.notes.read_text().split())) == ("HANG", 2)


def test_a_shell_script_is_never_run_ahead(lab):
    ran = lab.user.outside("ran")
    lab.submit(
        command=["sh", "-c", f"echo ran >> {ran}; exec {lab.python} train.py"], after="time.sleep(2.5)"
    )
    assert "cold start, as its command is not python" in lab.restart()[0]
    assert ran.read_text() == "ran\nran\n"


def test_a_waiter_that_has_died_costs_only_time(lab):
    lab.submit()
    waiter = lab.await_waiter()
    os.kill(waiter, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{waiter}"))
    assert "cold start, as the waiting interpreter has died" in lab.restart()[0]


def test_a_waiter_keeps_its_temporary_files_and_is_no_worker(lab):
    lab.submit(
        library="import tempfile; DIR = tempfile.mkdtemp(); open(os.environ['NOTES'], 'a').write('0 ')",
        after="library.VALUE = [library.DIR.endswith(name) for name in os.listdir(os.environ['TMPDIR'])]",
    )
    eventually(lambda: lab.notes.read_text().split().count("0") == 2)
    assert len(lab.user.json("stacks", lab.job)["groups"]) == 1
    notes, _, value = lab.restart()
    assert ("warm start" in notes, value) == (True, "[True]")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.8", "3.14"])
def test_it_works_with_an_old_and_a_new_python(unshared, version):
    lab = Lab(unshared, conda_package(f"python={version}", f"python-{version}") / "bin/python")
    lab.submit(library="import subprocess; VALUE = os.environ['MODE']", before="os.environ['MODE'] = 'fast'")
    waiter = lab.await_waiter()
    notes, pid, value = lab.restart()
    assert (notes.startswith("muster: warm start"), pid, value) == (True, waiter, "fast")


def test_it_works_in_a_container(lab, root):
    image = make_image(lab.user.outside("image.tar"), python=True)
    lab.notes.touch()
    lab.submit(options=["--image", image, "--mount", lab.user.outside("venv"), "--mount", lab.notes])
    waiter = lab.await_waiter()
    notes, pid, _ = lab.restart()
    assert ("warm start" in notes, pid) == (True, waiter)


def test_what_cannot_be_warm_is_refused(muster):
    assert "cannot be warm" in muster("run", "--warm", "--pty", "--", "true", status=None).stderr
