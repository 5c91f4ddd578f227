"""Our notebooks, and Kubeflow's and Google's with their import lines changed, in a real kernel."""

import ast
import gzip
import json
import os
import re
import struct
import sys
from pathlib import Path

import corpus
import pytest
from harness import DATA, EXAMPLES, PROGRAMS, PYTHON
from images import make_image


def place_data(user, count):
    """The first images of Fashion-MNIST, where torchvision and Keras look."""
    for path in Path(DATA).glob("*-ubyte.gz"):
        data = gzip.decompress(path.read_bytes())
        head, size = (16, 28 * 28) if "images" in path.name else (8, 1)
        taken = min(count, (len(data) - head) // size)
        data = data[:4] + struct.pack(">I", taken) + data[8 : head + taken * size]
        user.write(f"data/FashionMNIST/raw/{path.stem}", data)
        Path(user.env["HOME"], ".keras/datasets/fashion-mnist").mkdir(parents=True, exist_ok=True)
        Path(user.env["HOME"], ".keras/datasets/fashion-mnist", path.name).write_bytes(gzip.compress(data, 1))


def run(user, cells, **options):
    """Returns what each cell showed."""
    if isinstance(cells, list):
        cells = [
            re.sub(r"(from|import) (kubeflow|google\.cloud)\b", r"\1 muster.compat", cell) for cell in cells
        ]
    shown = []
    for outputs in user.notebook(cells, **options):
        assert [line for each in outputs for line in each.get("traceback", [])] == [], shown
        shown.append("".join(each.get("text") or each["data"]["text/plain"] for each in outputs))
    return shown


def capture(name):
    return corpus.find(f"notebooks/{name}.txt").read_text()


def code_cells(text):
    book = json.JSONDecoder().raw_decode(text[text.index("\n{") + 1 :])[0]
    cells = ["".join(cell["source"]) for cell in book["cells"] if cell["cell_type"] == "code"]
    return [cell for cell in cells if cell.strip() and "!pip" not in cell]


def seeded(function):
    """On little data, where the loss ends depends much on the first weights."""
    function, count = re.subn(r"(?m)^ +import torch$", r"\g<0>; torch.manual_seed(0)", function)
    if not count:
        function, count = re.subn(
            r"import tensorflow as tf", r"\g<0>; tf.keras.utils.set_random_seed(0)", function
        )
    assert count == 1
    return function


def losses(text, pattern=r"[Ll]oss[=:] ?([\d.]+)"):
    return list(map(float, re.findall(pattern, text)))


@pytest.fixture
def lab_user(user):
    user.up_unshared("--nodes", 5, "--cpus", 4, "--mem", "16G")
    return user


@pytest.mark.parametrize("name", ["pytorch", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_our_example_trains(user, name):
    user.enter_project()
    place_data(user, 6000)
    book, count = re.subn(
        r"local_cluster\(nodes=2", r"\g<0>, unshared=True", (EXAMPLES / f"{name}.ipynb").read_text()
    )
    assert count == 1
    shown = run(user, user.write("example.ipynb", book))
    assert "[node-1] " in shown[-3]
    assert losses(shown[-2], r"accuracy=([\d.]+)")[0] > 0.7


@pytest.mark.slow
def test_the_pytorchjob_notebook(lab_user):
    place_data(lab_user, 6000)
    text = re.sub(r"(?m)^ *\d+(?:\t| {2})", "", capture("pytorchjob-from-function"))
    function, dry_run, create, running, names, logs, delete = code_cells(text)
    until = "_ = training_client.wait_for_job_conditions(pytorchjob_name, expected_conditions={{'{}'}})"
    variables = dry_run.replace("train_pytorch_model()", "")
    shown = run(
        lab_user,
        [
            seeded(function),
            variables,
            create,
            until.format("Running"),
            running,
            names,
            until.format("Succeeded"),
            logs,
            delete,
        ],
    )
    assert shown[2] == "PyTorchJob default/train-pytorch has been created\n"
    assert shown[4] == "PyTorchJob Status: True\n"
    assert re.findall(r"'train-pytorch-(.*?)'", shown[5]) == ["master-0", "worker-0", "worker-1", "worker-2"]
    assert shown[7].startswith("The logs of pod train-pytorch-master-0:\n")
    assert "RANK: 0. WORLD_SIZE: 4" in shown[7]
    assert losses(shown[7])[0] > 2.2 > 1.6 > losses(shown[7])[-1]
    assert lab_user.json("queue", "--all") == []


def indent(cell):
    """The capture has one space for any indentation. These are the lines at which a block ends."""
    depths = {
        "def forward": 2,
        "device, backend": 1,
        "dist.barrier()": 1,
        "dist.destroy": 1,
        'print("Wait': 2,
    }
    lines, depth = [], 0
    for line in cell.splitlines():
        if line.strip() and not line.strip().startswith("#"):
            depth = (
                next((at for start, at in depths.items() if line[1:].startswith(start)), depth)
                if line[0] == " "
                else 0
            )
            lines.append("    " * depth + line.strip())
            depth += line.endswith(":")
    return "\n".join(lines)


@pytest.mark.slow
def test_the_trainjob_notebook(lab_user):
    place_data(lab_user, 18000)
    cells = [indent(cell) for cell in code_cells(capture("trainjob-fashion-mnist"))]
    cells[:2] = seeded(cells[0]), cells[1].replace("train_fashion_mnist()", "")
    shown = run(lab_user, [*cells, "client.wait_for_job_status(job_name).status"])
    assert shown[3].startswith(
        "Runtime(name='torch-distributed', trainer=Trainer(trainer_type=<TrainerType.CUSTOM_TRAINER"
    )
    assert shown[7].split("\n\n")[:3] == [
        f"Step: trainer-node-{n}, Status: Running, Devices: cpu x 3" for n in range(3)
    ]
    assert all(line.startswith("[trainer-node-0]: ") for line in shown[8].splitlines())
    assert "WORLD_SIZE: 9, RANK: 0, LOCAL_RANK: 0" in shown[8]
    assert "Training is finished" in shown[8]
    assert losses(shown[8])[0] > 2.2 > 1.6 > losses(shown[8])[-1]
    assert shown[-1] == "'Complete'"


@pytest.mark.slow
def test_the_katib_notebook(lab_user):
    """An epoch has 2 of its 70 steps, unless MUSTER_TEST_FULL is set."""
    is_full = "MUSTER_TEST_FULL" in os.environ
    place_data(lab_user, 60000 if is_full else 6000)
    # The capture does not mark where a cell ends and its output starts.
    output = r"(?m)^(?:2022-|Run Training|Experiment tune|Katib Experiment is|TFJob status)"
    cells = [
        re.split(output, cell)[0] for cell in re.split(r"In \[\d+\]:", capture("katib-tune-then-train"))[1:]
    ]
    # Keras takes no other file for MNIST's.
    cells[0] = cells[0].replace("datasets.mnist", "datasets.fashion_mnist")
    if not is_full:
        cells[0] = seeded(cells[0]).replace("steps_per_epoch=70", "steps_per_epoch=2")
    cells.insert(
        3, "katib_client.wait_for_experiment_condition(exp_name, timeout=3600).status.trials_succeeded"
    )
    lab_user.env["TF_USE_LEGACY_KERAS"] = "1"
    _, local, created, trials, best, _, status, logs, *deleted = run(lab_user, cells, timeout=3600)
    assert "Epoch 2/2. accuracy=" in local
    assert (created, trials) == ("Experiment tune-mnist has been created\n", "12")
    assert best.startswith("Katib Experiment is Succeeded: True\n")
    best = ast.literal_eval(best[best.index("{") :])
    values = {each["name"]: each["value"] for each in best["parameter_assignments"]}
    assert 0.1 <= float(values["lr"]) <= 0.2
    assert [each["name"] for each in best["observation"]["metrics"]] == ["accuracy", "loss"]
    assert float(best["observation"]["metrics"][0]["max"]) > 0.4
    assert status.startswith("TFJob status: ")
    assert all(" INFO     [Pod train-mnist-worker-0]: " in line for line in logs.splitlines())
    assert f"'lr': '{values['lr']}'" in logs
    assert "group_size = 5" in logs
    seen = losses(logs, r"- loss=([\d.]+)")
    assert len(seen) == int(values["num_epoch"])
    assert min(seen) < 0.8 * seen[0]
    assert [each.partition("\n")[0].rpartition("INFO")[2].strip() for each in deleted] == [
        "Experiment tune-mnist has been deleted",
        "TFJob train-mnist has been deleted",
    ]
    assert lab_user.json("queue", "--all") == []


@pytest.mark.slow
def test_the_chief_worker_and_ps_notebook_trains_in_an_image(root, lab_user):
    entrypoint = [PYTHON, str(PROGRAMS / "parameter_server.py")]
    image = make_image(
        lab_user.outside("image.tar"), python=True, Entrypoint=entrypoint, Env=["NO_GCE_CHECK=true"]
    )
    cells = code_cells(capture("tfjob-chief-worker-ps").replace("\n|", ""))
    # The image has Python, and TensorFlow is too large to copy into it.
    paths = [sys.prefix, str(PROGRAMS)]
    cells[2] = (
        re.sub('image=".*"', f'image="{image}"', cells[2])
        + f"""
container.volume_mounts = [{{"name": f"v{{n}}", "mountPath": path}} for n, path in enumerate({paths})]
for role in worker, chief, ps:
    role.template.spec.volumes = [
        {{"name": f"v{{n}}", "hostPath": {{"path": path}}}} for n, path in enumerate({paths})
    ]
"""
    )
    cells[3] += "\n_ = tfjob_client.wait_for_condition('neural-machine-translation', ['Running'])"
    shown = run(lab_user, cells)
    assert (
        "'replicaStatuses': {'Chief': {'active': 1}, 'Worker': {'active': 1}, 'PS': {'active': 1}}"
        in " ".join(shown[4].split())
    )
    assert shown[5] == "'Running'"
    assert [line.split()[1] for line in shown[6].splitlines()] == ["STATE", "Running", "Succeeded"]
    assert shown[7] == "True"
    assert shown[8].startswith("The logs of Pod neural-machine-translation-chief-0:")
    assert "on /job:ps" in shown[8]
    assert losses(shown[8])[1] < min(losses(shown[8])[0], 0.05)
    assert "'status': 'Success'" in shown[9]


@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.slow
def test_the_vertex_notebooks_pools_meet_at_torchruns_rendezvous(unshared_testbed, tmp_path, reduces):
    bed = unshared_testbed(6 if reduces else 3, f"buckets_dir: {tmp_path}/buckets")
    source = "".join(
        json.loads(line.rstrip(",")) + "\n" * (not line.endswith(","))
        for line in re.findall(r'(?m)^ {8}(".*",?)$', capture("vertex-torchrun-imagenet"))
        if not re.match(r'"\w+": ', line)
    )
    pools = re.findall(r"(?ms)^PRIMARY_WORKER_POOL = .*?^job = .*?^\)", source)[int(reduces)]
    start = re.search(r'(?ms)^if not os.getenv\("IS_TESTING"\):\n    job.run.*?^    \)', source)[0]
    ours = f"""
import os
from google.cloud import aiplatform
aiplatform.init(project="lab", location="here", staging_bucket="gs://bucket")
PRIMARY_COMPUTE = TRAIN_COMPUTE = REDUCTION_COMPUTE = "n1-highcpu-8"
TRAIN_GPU, TRAIN_NGPU, REPLICAS, SERVICE_ACCOUNT = None, 0, 2, "unused"
command = ["sh", "{PROGRAMS}/vertex_main.sh", "3", "{PROGRAMS}/vertex_fit.py"]
CONTAINER_SPEC = CONTAINER_WORKER_SPEC = {{"command": command}}
display_name, gcs_output_uri_prefix = "fit", "gs://bucket/fit"
"""
    shown = run(
        bed.user,
        [
            ours,
            pools,
            start,
            "print(job.state, *sorted(each.node for each in job.job.replicas))",
            "job.delete()",
        ],
    )
    assert shown[3].split() == ["JobState.JOB_STATE_SUCCEEDED", *bed.hosts]
    assert ("muster.use_reducers" in "".join(shown)) == reduces
    assert (tmp_path / "buckets/bucket/fit/model/slope").read_text() == f"3.00 {reduces}"
