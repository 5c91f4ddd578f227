"""The runtime ray."""

import shutil

import pytest
from harness import PROGRAMS, PYTHON
from other_tools import silence_ray, tool_bin


def test_it_needs_ray_and_one_command(unshared):
    assert (
        "add ray to the job's packages"
        in unshared("run", "--runtime=ray", "--", PYTHON, "-V", status=127).stdout
    )
    assert "drop --procs" in unshared("submit", "--runtime=ray", "--procs=2", "--", "true", status=2).stderr


def test_a_ray_that_checks_no_token_is_refused(unshared):
    unshared.write("old/ray-2.9.3.dist-info/METADATA", "Name: ray\nVersion: 2.9.3\n")
    unshared.write("old/ray", "#!/bin/sh\necho it was started; exit 1\n").chmod(0o755)
    old = unshared.home / "old"
    job = ["run", "--runtime=ray", "-e", f"PYTHONPATH={old}", "-e", f"PATH={old}:/usr/bin:/bin"]
    refused = unshared(*job, "--", "true", status=127).stdout
    assert "has no Ray 2.52 or newer" in refused
    assert "it was started" not in refused
    assert "it was started" in unshared(*job, "-e", "RAY_AUTH_MODE=disabled", "--", "true", status=127).stdout


@pytest.mark.slow
def test_the_command_runs_against_all_nodes_and_decides_the_outcome(unshared_testbed):
    bed = unshared_testbed(2)
    user = bed.user
    silence_ray(user)
    shutil.copy(PROGRAMS / "clients/ray_driver.py", user.home)
    python = tool_bin("ray") / "python"
    job = ["--runtime=ray", "-N", 2, "--cpus", 2, "--grace", "1s", "--", python, "ray_driver.py"]
    said = user("run", *job, 0).stdout
    assert "[node-0] nodes ['h0', 'h1']\n[node-0] cpus 4.0\n" in said
    assert said.count("] retried") == 1
    user("run", *job, 5, status=5)

    staying = user("submit", "--max-restarts", 1, *job, "stay").stdout.strip()
    user.await_log(staying, "] retried")
    joining = [python, "-c", "import ray; ray.init(); print(len(ray.nodes()), 'nodes')"]
    assert "2 nodes" in user("exec", staying, "--", *joining).stdout
    stranger = user("exec", staying, "--", "env", "RAY_AUTH_TOKEN=guess", *joining, status=None)
    assert stranger.returncode != 0
    assert "token" in stranger.stderr
    user("cancel", staying)
    user("wait", staying, status=143)
