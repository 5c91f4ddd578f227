import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from debian import make_packages
from harness import BIN, IS_SANITIZED, Agent, UnsharedHosts, User, check_daemon_logs, reserved_address
from lab import Lab
from machines import Site
from muster import Client
from peer_hosts import PeerHosts
from testbed import Testbed

# The programs under test would inherit the signals that `nohup`, or a shell's `&`, has had ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in [signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2]:
    signal.signal(number, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_SETMASK, [])


def pytest_itemcollected(item):
    if item.path.parent.parent == Path(__file__).parent:
        item.add_marker(item.path.parent.name)


@pytest.fixture
def user(tmp_path):
    """With no cluster yet."""
    user = User(tmp_path)
    yield user
    user.leave()


@pytest.fixture
def unprivileged():
    """Somebody without root, and with no entry in /etc/passwd either."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        shutil.copytree(BIN, home / "bin")
        identity = {"user": 54321, "group": 54321, "extra_groups": []} if os.geteuid() == 0 else {}
        os.chown(home, identity.get("user", -1), -1)
        user = User(home, home / "bin", **identity)
        user.env["PATH"] = "/usr/bin:/bin"
        yield user
        user.leave()


@pytest.fixture
def muster(user):
    """With four nodes, each of 8 CPUs and 4 GPUs."""
    user.cluster = user.json("up", "--nodes", 4, "--cpus", 8, "--gpus", 4)
    yield user
    # Nothing may have crashed, and `down` would hide that.
    assert user.json("up") == user.cluster


@pytest.fixture
def unshared(user):
    """As `muster`, but in a project and with no shared path."""
    user.cluster = user.up_unshared("--nodes", 4, "--cpus", 8, "--gpus", 4)
    yield user
    assert user.json("up") == user.cluster


@pytest.fixture
def free_address():
    with reserved_address() as address:
        yield address


@pytest.fixture
def join(user):
    """Starts an agent by hand."""
    agents = []

    def start(*args, **options):
        agents.append(Agent(user, *args, **options))
        return agents[-1]

    yield start
    if agents:
        user("rm", "--all")
    for agent in agents:
        agent.stop()


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("network namespaces and mounts need root")


@pytest.fixture
def testbed(root, tmp_path):
    """Makes a cluster of so many hosts, each a network namespace."""
    with contextlib.ExitStack() as stack:
        yield lambda hosts, config="": stack.enter_context(Testbed(tmp_path, BIN, hosts, config))
    check_daemon_logs(tmp_path)


@pytest.fixture
def unshared_testbed(root, tmp_path):
    """As `testbed`, but with no shared path."""
    with contextlib.ExitStack() as stack:
        yield lambda hosts, config="": stack.enter_context(UnsharedHosts(tmp_path, hosts, config))
    check_daemon_logs(tmp_path)


@pytest.fixture
def peer_hosts(root, tmp_path):
    """As `unshared_testbed`, for tests of how files move."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(PeerHosts(tmp_path, *args, **options))
    check_daemon_logs(tmp_path)


@pytest.fixture
def multi_user_cluster(root):
    """Makes a lab of so many hosts. Other users could not reach pytest's own directories."""
    with tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp") as name:
        with contextlib.ExitStack() as stack:
            yield lambda *args, **options: stack.enter_context(Lab(Path(name), *args, **options))
        check_daemon_logs(Path(name))


@pytest.fixture
def unshared_cluster(user):
    """Starts a local cluster that takes no path for shared, with more of a configuration."""

    def start(config="", nodes=2):
        user.up_unshared("--nodes", nodes, "--cpus", 8, "--config", user.write("s.yaml", config))
        return user

    return start


@pytest.fixture
def sdk_as(monkeypatch):
    """Makes this process that user's notebook, and returns a client of the SDK."""

    def become(user):
        for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in user.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(user.home)
        return Client()

    return become


@pytest.fixture
def client(muster, sdk_as):
    return sdk_as(muster)


@pytest.fixture
def unshared_client(unshared, sdk_as):
    return sdk_as(unshared)


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """The directory that `./dev package` would fill."""
    if IS_SANITIZED:
        pytest.skip("bare hosts lack the libraries of sanitizers")
    return make_packages(tmp_path_factory.mktemp("dist"))


@pytest.fixture
def site(root, packages, request):
    """Bare hosts under systemd, with the packages in /share. A parameter gives the number of nodes."""
    names = ["head", *(f"gpu{number + 1:02}" for number in range(getattr(request, "param", 2)))]
    with (
        tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp") as name,
        Site(Path(name), names) as site,
    ):
        shutil.copy(next(packages.glob("*.deb")), site.share / "muster.deb")
        shutil.copy(next(packages.glob("*.tar.gz")), site.share / "muster.tar.gz")
        yield site
