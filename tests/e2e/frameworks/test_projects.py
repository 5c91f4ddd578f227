"""Environments from uv's and conda's files."""

import os
import shutil
from pathlib import Path

import pytest
from harness import PYTHON
from images import make_wheel

REPORT = ["--", "python", "-c", "import extra, sys; print(sys.prefix)"]


def make_uv_project(user):
    index = user.outside("index")
    make_wheel(index, "extra", {"extra.py": "print('one')"})
    settings = f"""[project]
name = "lab"
version = "0"
requires-python = ">=3.9"
dependencies = ["extra"]
[tool.uv]
no-index = true
find-links = ["{index}"]
"""
    user.write("pyproject.toml", settings)
    user.env["UV_PYTHON_DOWNLOADS"] = "never"
    return index


def last_lines(ran):
    return [line.partition("] ")[2] for line in ran.stdout.splitlines()[-2:]]


def test_a_lock_holds_when_the_index_moves_on_and_its_environment_is_kept(unshared_cluster):
    user = unshared_cluster(nodes=1)
    index = make_uv_project(user)
    user("lock", program=Path(PYTHON).with_name("uv"))
    make_wheel(index, "extra", {"extra.py": "print('two')"}, version="2.0")
    word, prefix = last_lines(user("run", "--requirements", "uv.lock", *REPORT))
    assert word == "one"
    assert user.json("show", 1)["provenance"]["packages"] == {"extra": "1.0"}
    settings = user.read("pyproject.toml")
    user.write("pyproject.toml", settings.replace('"extra"', '"extra>=2"'))
    assert "needs to be updated" in user("run", "--requirements", "pyproject.toml", *REPORT, status=1).stderr
    user.write("pyproject.toml", settings)
    shutil.rmtree(index)
    assert last_lines(user("run", "--requirements", "uv.lock", "--", "uv", "run", *REPORT[1:])) == [
        word,
        prefix,
    ]
    assert user.json("pull", "--list", 3) == []


def test_a_project_without_a_lock_is_rerun_with_the_same_versions(unshared):
    index = make_uv_project(unshared)
    assert last_lines(unshared("run", "--requirements", "pyproject.toml", *REPORT))[0] == "one"
    make_wheel(index, "extra", {"extra.py": "print('two')"}, version="2.0")
    for cache in list(unshared.dir.rglob("pyvenv.cfg")):
        shutil.rmtree(cache.parent, ignore_errors=True)
    unshared("wait", again := unshared("rerun", 1).stdout.strip())
    assert unshared.log(again, "--raw")[-2] == "one"


def test_the_sdk_sends_a_project(unshared, sdk_as):
    make_uv_project(unshared)
    job = sdk_as(unshared).submit(REPORT[1:], requirements="pyproject.toml").wait(check=True)
    assert "one" in list(job.logs(prefix=False))


@pytest.mark.parametrize(
    ("file", "tool"), [("pyproject.toml", "needs uv"), ("environment.yml", "needs micromamba or conda")]
)
def test_a_missing_tool_is_named(unshared, file, tool):
    make_uv_project(unshared)
    unshared.write("environment.yml", "dependencies: [python]\n")
    unshared.outside("bin").mkdir()
    ran = unshared(
        "run",
        "--requirements",
        file,
        "--",
        "/bin/true",
        env={"PATH": str(unshared.outside("bin"))},
        status=None,
    )
    assert tool in ran.stderr
    assert unshared.json("show", 1)["attempt"] == 0


@pytest.mark.slow
def test_a_conda_environment_is_built_activated_recorded_and_kept(unshared_cluster):
    if not (micromamba := shutil.which("micromamba")):
        pytest.skip("there is no micromamba")
    user = unshared_cluster(nodes=1)
    make_wheel(index := user.outside("index"), "extra", {"extra.py": "import os; print(os.environ['WORD'])"})
    file = f"""name: lab
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip: [--no-index, --find-links {index}, extra]
variables: {{WORD: activated}}
"""
    user.write("environment.yml", file)
    user.env |= {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("CONDA", "MAMBA", "SSL_")) or name.lower().endswith("_proxy")
    }
    user.env["PATH"] += f":{Path(micromamba).parent}"
    first = last_lines(user("run", "--requirements", "environment.yml", *REPORT, timeout=600))
    assert first[0] == "activated"
    packages = user.json("show", 1)["provenance"]["packages"]
    assert (packages["extra"], packages["conda:python"][:5]) == ("1.0", "3.12.")
    shutil.rmtree(index)
    assert last_lines(user("run", "--requirements", "environment.yml", *REPORT)) == first
