"""Help, errors and terminals."""

import os
import pty
import re

import pytest
from harness import FOREVER, ROOT, read_until


def test_every_command_has_help_and_the_docs_have_every_option(user):
    commands = re.findall(r"^  ([a-z-]+(?: [a-z-]+)*)  ", user("--help").stdout, re.MULTILINE)
    assert len(commands) == 99
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for command in commands:
        text = user(*command.split(), "--help").stdout
        assert f"Usage: muster {command}" in text
        assert f"muster {command}" in docs
        flags = re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)
        assert "--json" in flags
        assert [flag for flag in flags if flag not in docs] == []


def test_a_line_for_the_shell_names_its_job(user):
    for line, name in [("./bin/train.py --lr 1", "train.py"), ("cd src && make", "sh"), ("A=1 make", "sh")]:
        assert user.json("submit", "--dry-run", user.write("job.yaml", f"command: {line}\n"))["name"] == name


def test_half_a_command_is_told_its_endings(user):
    assert "'admin token' is only the start of a command" in user("admin", "token", status=2).stderr


def test_without_a_cluster_it_says_how_to_start_one(user):
    assert "`muster up`" in user("submit", "--", "true", status=1).stderr
    assert "`muster up`" in user("run", "--", "true", status=125).stderr
    assert user.json("version") == {"version": user("--version").stdout.split()[1], "scheduler": None}
    spec = user.json("submit", "--dry-run", "--gpus", "a100:8", "--", "python", "train.py")
    assert (spec["name"], spec["project"], spec["runtime"]) == ("train.py", "default", "torch")
    assert (
        spec["roles"][0].items() >= {"gpus": 8, "gpu_type": "a100", "command": ["python", "train.py"]}.items()
    )
    assert not user.dir.exists()


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("sumbit", 2, "did you mean 'submit'?"),
        ("submit --gpsu 1 -- true", 2, "did you mean '--gpus'?"),
        ("submit --mem 16X -- true", 2, "--mem: '16X' is not a size"),
        ("submit train.sh", 2, "no file or program 'train.sh'"),
        ("submit -- pyhton", 2, "no program 'pyhton'"),
        ("submit --chdir nowhere -- true", 2, "no directory"),
        ("submit --nodes 5 -- true", 2, "--replicas 5"),
        ("submit", 2, "nothing to run"),
        ("run --nodes x -- true", 125, "--nodes: 'x'"),
        ("show 7", 1, "there is no job 7"),
        ("wait lost", 125, "no job named 'lost'"),
        ("queue --state runing", 2, "did you mean 'running'?"),
        ("logs 1 --grep (", 2, "not a pattern"),
        ("rm", 2, "no job is named"),
        ("up --nodes 0", 2, "from 1 to 256"),
    ],
)
def test_bad_input_gets_one_error(muster, args, status, words):
    result = muster(*args.split(), status=status)
    assert result.stdout == ""
    assert re.fullmatch(r"error: .*\n(hint: .*\n)?", result.stderr)
    assert words in result.stderr
    assert muster.json("queue", "--all") == []


def test_an_impossible_request_is_refused_unless_it_waits_for_nodes(user):
    user("up", "--nodes", 2, "--gpus", 4)
    assert user("submit", "--gpus", 8, "--", "true", status=2).stderr == (
        "error: job not submitted: it needs 8 GPUs per node, and the largest node has 4\n"
        "hint: for the same 8 GPUs, use --nodes 2 --gpus 4\n"
    )
    job = user.submit("--gpus", 8, "--wait-for-nodes", sh="true")
    user.run("--nodes", 2, "--gpus", 4, sh="true")
    assert user.json("show", job)["reason"] == "WAITING_FOR_NODES"
    user("up", "--gpus", 8)
    user("wait", job)


def test_colour_is_for_terminals_and_a_jobs_text_stays_text(muster):
    muster("submit", "-e", "A=\x1b[2J", "--", "sh", "-c", f"{FOREVER} # \x1b]0;title\a")
    assert not re.search("[\x1b\a]", muster("show", 1).stdout + muster("queue").stdout)
    assert [runtime["name"] for runtime in muster.json("runtimes")][:3] == ["torch", "tensorflow", "jax"]
    for no_colour, coloured in [(None, True), ("1", False)]:
        ours, theirs = pty.openpty()
        muster("nodes", stdout=theirs, env={"NO_COLOR": no_colour})
        assert ("\x1b[32mREADY" in read_until(ours, "node-3")) == coloured
        os.close(ours)
        os.close(theirs)
