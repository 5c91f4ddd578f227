"""Upgrades a cluster of the real 0.1.0 while its jobs run. `./dev test all` builds that release from git."""

import json
import shutil

import pytest
from harness import BIN, ROOT, User, eventually, gate, is_alive, kill
from pulling import pulled

RELEASE = ROOT / "build" / "releases" / "0.1.0"
OLD_SDK = """
    import os, muster
    client = muster.Client()
    job = client.submit(lambda: open(os.environ["MUSTER_OUTPUT_DIR"] + "/note", "w").write("old SDK"))
    print(muster.__file__, job.result(), (job.pull("../by-sdk") / "note").read_text())
    print(client.job(1).wait().state)
"""

pytestmark = pytest.mark.slow


def install(programs, directory):
    """As a package does: running processes keep the old files."""
    for program in programs.glob("muster*"):
        shutil.copy(program, directory / "new")
        (directory / "new").replace(directory / program.name)


@pytest.fixture
def user(tmp_path):
    """With the programs of 0.1.0."""
    if not (RELEASE / "bin").is_dir():
        pytest.skip("0.1.0 is not built: that needs `./dev test all`, and the project's git history")
    (tmp_path / "bin").mkdir()
    install(RELEASE / "bin", tmp_path / "bin")
    user = User(tmp_path, tmp_path / "bin")
    yield user
    user.leave()


def test_jobs_run_on_and_all_data_opens_whole(user):
    cluster = user.json("up", "--nodes", 2, "--cpus", 4, "--config", user.write("s.yaml", "shared_paths: []"))
    user.enter_project()
    user.write("code", "from the snapshot\n")
    go, backups = user.outside("go"), user.outside("backups")
    user.run(sh="echo logged; cp code $MUSTER_OUTPUT_DIR; echo 7 > $MUSTER_CHECKPOINT_DIR/step")
    save = "echo $RANK > $MUSTER_OUTPUT_DIR/rank-$RANK"
    gang = user.submit("--nodes", 2, "--cpus", 1, sh=f"echo $$; {gate(go)}; echo after; {save}")
    waiting = user.submit("-d", f"afterok:{gang}", sh="cat code")
    grid = ["--algorithm=grid", "--minimize=loss", "--parallel=1", "--cpus=1", "--parameter=x=[3, 1, 2]"]
    trial = f"[ {{{{x}}}} = 3 ] || {gate(go)}; echo loss={{{{x}}}}"
    experiment = user("tune", "submit", *grid, "--", "sh", "-c", trial).stdout.strip()

    def trials():
        shown = json.loads(user("tune", "show", "--json", experiment).stdout)
        return {each["parameters"]["x"]: each["score"] for each in shown["trials"]}

    eventually(lambda: trials() == {3: 3, 1: None})
    pids = eventually(lambda: len(lines := user.log(gang, "--raw")) == 2 and lines)
    user("admin", "backup", backups)

    install(BIN, user.programs)
    for daemon in [cluster["scheduler"], *cluster["agents"]]:
        kill(daemon["pid"])
    user("up")
    assert all(is_alive(int(pid)) for pid in pids)
    go.touch()
    assert user.json("wait", gang, waiting)[0]["attempt"] == 0
    assert sorted(user.log(gang, "--raw")) == sorted([*pids, "after", "after"])
    assert pulled(user, gang) == {"rank-0": b"0\n", "rank-1": b"1\n"}
    assert user.log(waiting, "--raw")[-1] == "from the snapshot"
    user("tune", "wait", experiment)
    assert trials() == {1: 1, 2: 2, 3: 3}

    module, *said = user.python(OLD_SDK, env={"PYTHONPATH": str(RELEASE / "python")}).split()
    assert module.startswith(str(RELEASE))
    assert said == ["7", "old", "SDK", "SUCCEEDED"]

    for is_restored in [False, True]:
        if is_restored:
            user("admin", "restore", backups)
        assert user.log(1, "--raw") == ["logged"]
        assert pulled(user, 1) == {"code": b"from the snapshot\n"}
        assert pulled(user, 1, "--checkpoint") == {"step": b"7\n"}
    assert trials()[3] == 3
