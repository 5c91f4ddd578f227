"""Each script in cases/ leaves the same files on Slurm and on Muster, and prints the same."""

import difflib
import re
import subprocess
from pathlib import Path

import pytest
from harness import BIN, PATIENCE, PYTHON, check_daemon_logs
from real_slurm import RealSlurm
from testbed import NamedHosts

CASES = Path(__file__).with_name("cases")
HOSTS = ["h0", "h1", "h2"]


class Hosts(NamedHosts):
    def agent_config(self, host):
        return "cpus: 4\nmem: 8000M\ngpus: 2\nsimulate_gpus: true\nallow_root: true\n"


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """For each, the start of a command line and its environment."""
    config = "GresTypes=gpu\nNodeName=DEFAULT CPUs=4 RealMemory=8000 Gres=gpu:2\n"
    for number, host in enumerate(HOSTS):
        config += f"NodeName={host} NodeHostname=controller NodeAddr=127.0.0.2 Port={7000 + number}\n"
    config += "PartitionName=main Nodes=ALL Default=YES\n"
    directory = tmp_path_factory.mktemp("muster")
    with (
        RealSlurm(config, "Name=gpu File={dir}/gpu[0-1]\n", HOSTS) as slurm,
        Hosts(directory, BIN, len(HOSTS)),
    ):
        yield {
            "slurm": (slurm.prefix, slurm.env),
            "muster": ([], {"PATH": f"{BIN}/slurm:/usr/bin:/bin", "MUSTER_DIR": str(directory)}),
        }
    check_daemon_logs(directory)


def outcome(case, directory, prefix, env):
    """A case names its jobs in the file `ids`, as their numbers differ."""
    directory.mkdir()
    script = f". {CASES.parent}/prelude.sh; . {case}"
    ran = subprocess.run(
        [*prefix, "bash", "-c", script],
        env=env | {"PYTHON": PYTHON},
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    print(directory.name, "said:", ran.stderr)
    assert ran.stdout.endswith("done\n"), ran.stdout
    names = dict(line.split() for line in (directory / "ids").read_text().splitlines())
    text = ran.stdout
    files = {
        re.sub(
            r"(?<=-)0*(\d+)(?=[_.])",
            lambda id: names.get(id[1], id[0]),
            str(path.relative_to(directory)),
            count=1,
        ): path
        for path in directory.rglob("*")
        if path.is_file()
    }
    for name in sorted(files.keys() - {"ids"}):
        text += f"== {name}\n{files[name].read_text()}"
    return text.replace(str(directory), "DIR").splitlines()


@pytest.mark.parametrize("case", sorted(CASES.glob("*.sh")), ids=lambda path: path.stem)
def test_it_gives_the_same(clusters, case, tmp_path):
    slurm, muster = (outcome(case, tmp_path / name, *clusters[name]) for name in ["slurm", "muster"])
    print("\n".join(muster))
    assert muster == slurm, "\n".join(
        difflib.unified_diff(slurm, muster, "slurm", "muster", lineterm="", n=2)
    )
