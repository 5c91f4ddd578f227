"""Real frameworks give the series that they logged, through a restart."""

import json
import shutil

import pytest
from harness import PROGRAMS, eventually, gate

PLAIN = ["python", "logged.py"]
TEED = ["torchrun", "--standalone", "--nproc-per-node=2", "--tee=3", "logged.py"]


def series(user, job):
    return {
        each["name"]: [(point["step"], point["value"]) for point in each["points"]]
        for each in user.json("metrics", job)
    }


# Trainer prints four digits, and Keras four decimals. A logger's file has a float.
@pytest.mark.parametrize(
    ("launcher", "words", "tolerance"),
    [
        pytest.param(PLAIN, "trainer", {"rel": 6e-4}, id="trainer"),
        pytest.param(TEED, "trainer", {"rel": 6e-4}, id="trainer-tee", marks=pytest.mark.slow),
        pytest.param(PLAIN, "lightning rich", {"rel": 1e-6}, id="lightning-rich"),
        pytest.param(PLAIN, "lightning tqdm", {"rel": 1e-6}, id="lightning-tqdm", marks=pytest.mark.slow),
        pytest.param(PLAIN, "lightning tqdm csv", {"rel": 1e-6}, id="lightning-csv", marks=pytest.mark.slow),
        pytest.param(PLAIN, "keras 1", {"abs": 6e-5}, id="keras-bar"),
        pytest.param(PLAIN, "keras 2", {"abs": 6e-5}, id="keras-lines", marks=pytest.mark.slow),
    ],
)
def test_the_series_are_those_that_were_logged(unshared, launcher, words, tolerance):
    shutil.copy(PROGRAMS / "logged.py", unshared.home)
    kind, *options = words.split()
    truth = unshared.outside("truth")
    unshared("run", "--max-restarts", 1, "--", *launcher, kind, truth, *options)
    assert unshared.json("show", 1)["attempt"] == 1
    lines = [json.loads(line) for line in truth.read_text().splitlines()]
    expected = {}
    for name, step, value in lines:
        expected.setdefault(name, {})[step] = value
    assert sum(map(len, expected.values())) < len(lines), "the restart has repeated no step"
    found = series(unshared, 1)
    for name, points in expected.items():
        assert [step for step, _ in found[name]] == pytest.approx(list(points), rel=6e-4)
        assert [value for _, value in found[name]] == pytest.approx(list(points.values()), **tolerance)
    others = {"epoch", "step", "grad_norm", "learning_rate", "hp_metric", "train_loss"}
    assert [
        name
        for name in found.keys() - expected.keys() - others
        if not name.endswith(("runtime", "per_second"))
    ] == []


WRITER = """import sys
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter() as writer:
    for step in range(3):
        writer.add_scalar("Loss/train", int(sys.argv[1]) + step, 10 * step)
"""


def test_jobs_in_one_shared_directory_each_get_their_own_event_file(muster):
    muster.enter_project()
    muster.write("train.py", WRITER)
    jobs = {base: muster.submit(sh=f"python train.py {base}; {gate('go')}") for base in [100, 200]}
    for base, job in jobs.items():
        eventually(
            lambda base=base, job=job: (
                series(muster, job) == {"Loss/train": [(0, base), (10, base + 1), (20, base + 2)]}
            )
        )
    muster.touch("go")
    muster.run(sh="true")
    assert series(muster, 3) == {}


def test_two_writers_of_one_name_are_told_apart_whichever_comes_first(unshared):
    unshared.write(
        "train.py",
        """import sys
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter("logs/" + sys.argv[1]) as writer:
    writer.add_scalar("loss", len(sys.argv[1]), 0)
    writer.add_hparams({"lr": 1}, {sys.argv[1]: 1})
""",
    )
    go = unshared.outside("go")
    job = unshared.submit(sh=f"python train.py generator; {gate(go)}; python train.py critic")
    eventually(lambda: "loss" in series(unshared, job))
    go.touch()
    unshared("wait", job)
    expected = {"generator/loss": 9, "critic/loss": 6, "generator": 1, "critic": 1}
    assert series(unshared, job) == {name: [(0, value)] for name, value in expected.items()}
