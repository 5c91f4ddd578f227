"""Each framework trains on two hosts, with only its runtime's variables."""

import re

import pytest
from harness import PROGRAMS, PYTHON, UnsharedHosts, check_daemon_logs
from testbed import NamedHosts


class Hosts(UnsharedHosts, NamedHosts):
    pass


@pytest.mark.parametrize(
    ("runtime", "program"), [("jax", "jax"), ("xgboost", "xgboost"), ("torch", "accelerate")]
)
def test_it_trains_on_two_hosts(root, tmp_path, runtime, program):
    with Hosts(tmp_path, 2) as bed:
        options = [
            "--nodes=2",
            "--time=2m",
            f"--runtime={runtime}",
            "--env=JAX_PLATFORMS=cpu",
            "--env=HF_HUB_OFFLINE=1",
        ]
        ran = bed.muster("run", *options, "--", PYTHON, PROGRAMS / f"{program}_fit.py")
        assert re.findall("world=.*", ran.stdout) == 2 * ["world=2 slope=3.00"]
        assert [replica["node"] for replica in bed.json("show", 1)["replicas"]] == ["h0", "h1"]
    check_daemon_logs(tmp_path)
