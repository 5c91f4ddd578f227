"""Jobs that were written for Kubeflow or Vertex AI."""

import csv
import json
import subprocess
import sys

import corpus
import pytest
import yaml
from harness import FOREVER, PROGRAMS, gate
from images import make_image

SPECS = {"PyTorchJob": "pytorch", "TFJob": "tf", "JAXJob": "jax", "XGBoostJob": "xgb", "MPIJob": "mpi"}


def role(code="true", replicas=1, restart=None, pod=None, **container):
    containers = [{"name": "main", "command": ["sh", "-c", code]} | container]
    return {
        "replicas": replicas,
        "restartPolicy": restart,
        "template": {"spec": {"containers": containers} | (pod or {})},
    }


def manifest(kind, roles, **spec):
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": kind,
        "metadata": {"name": "job", "namespace": "team"},
        "spec": {f"{SPECS[kind]}ReplicaSpecs": roles} | spec,
    }


def train_job(runtime, **trainer):
    return {"kind": "TrainJob", "spec": {"runtimeRef": {"name": runtime}, "trainer": trainer}}


def save(user, *documents):
    return user.write("job.yaml", yaml.safe_dump_all(documents, sort_keys=False)).name


def variables(user, *documents):
    """The job's replicas print theirs."""
    seen = {}
    for line in user("run", save(user, *documents)).stdout.splitlines():
        replica, _, assignment = line[1:].partition("] ")
        seen.setdefault(replica, {}).update([assignment.partition("=")[::2]])
    return seen


def test_public_manifests_give_the_expected_jobs(user):
    folder = corpus.find("corpus/manifests")
    with (folder / "EXPECTED.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["kind"].endswith("Job")]
    runtimes = "".join(f"\n---\n{path.read_text()}" for path in folder.glob("runtime-*"))
    assert len(rows) == 39
    for row in rows:
        files = [folder / row["file"]]
        if row["kind"] == "TrainJob":
            files.append(user.write("both.yaml", files[0].read_text() + runtimes))
        for file in files:
            spec = user.json("submit", "--dry-run", file)
            roles = sorted(f"{each['name']}={each['replicas']}" for each in spec["roles"])
            gpus = sum(each["replicas"] * each["gpus"] for each in spec["roles"])
            assert (",".join(roles), gpus) == (row["roles"], int(row["total_gpus"])), row["file"]
            assert row["name"] in ("-", spec["name"])


def test_a_pytorchjob_gets_the_operators_variables(unshared):
    env = [
        {"name": "A", "value": "a$$$(B)"},
        {"name": "B", "value": "$(A)b"},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "LOG", "value": "$(POD).$(B)"},
        {"name": "RANK", "value": "9"},
    ]
    each = role("env; echo 'ARG=$(RANK) $(POD) $$(RANK) $(absent) ${A}'", env=env)
    seen = variables(
        unshared, manifest("PyTorchJob", {"Worker": each | {"replicas": 2}, "Master": each}, nprocPerNode=3)
    )
    assert (
        seen["worker-1"].items()
        >= {
            "RANK": "2",
            "PET_NODE_RANK": "2",
            "WORLD_SIZE": "9",
            "PET_NNODES": "3",
            "PET_NPROC_PER_NODE": "3",
            "MASTER_PORT": seen["master-0"]["PET_MASTER_PORT"],
            "LOG": "job-worker-1.a$$(B)b",
            "ARG": "2 job-worker-1 $(RANK) $(absent) ${A}",
        }.items()
    )
    assert not {"LOCAL_RANK", "TORCHELASTIC_RUN_ID"} & seen["worker-1"].keys()
    assert unshared.json("show", "job")["spec"]["project"] == "team"


def test_the_other_kinds_get_theirs(unshared):
    show, two = role("env"), role("env", 2)
    tf = variables(
        unshared, manifest("TFJob", {"PS": role(FOREVER), "Worker": two}, successPolicy="AllWorkers")
    )
    config = json.loads(tf["worker-1"]["TF_CONFIG"])
    assert (config["task"], config["environment"]) == ({"type": "worker", "index": 1}, "cloud")
    assert {name: len(set(tasks)) for name, tasks in config["cluster"].items()} == {"ps": 1, "worker": 2}
    assert "TF_CONFIG" not in variables(unshared, manifest("TFJob", {"Worker": show}))["worker-0"]
    sparse = variables(unshared, manifest("TFJob", {"Worker": two}, enableDynamicWorker=True))["worker-1"]
    assert list(json.loads(sparse["TF_CONFIG"])["sparseCluster"]["worker"]) == ["1"]
    jax = variables(unshared, manifest("JAXJob", {"Worker": two}))["worker-1"]
    assert (jax["COORDINATOR_ADDRESS"], jax["NUM_PROCESSES"], jax["PROCESS_ID"]) == ("127.0.0.1", "2", "1")
    boost = variables(unshared, manifest("XGBoostJob", {"Master": show, "Worker": two}))["worker-1"]
    assert (boost["RANK"], boost["WORLD_SIZE"], boost["WORKER_ADDRS"].count(",")) == ("2", "3", 1)
    node = variables(
        unshared,
        train_job(
            "torch-distributed", numNodes=2, command=["env"], resourcesPerNode={"requests": {"cpu": "2500m"}}
        ),
    )["node-1"]
    assert (node["PET_NNODES"], node["PET_NODE_RANK"], node["PET_NPROC_PER_NODE"], "RANK" in node) == (
        "2",
        "1",
        "3",
        False,
    )


def test_an_mpijobs_launcher_takes_no_rank(unshared):
    launcher = role("mpirun --allow-run-as-root --hostfile /etc/mpi/hostfile printenv MUSTER_ROLE")
    job = manifest("MPIJob", {"Launcher": launcher, "Worker": role("/usr/sbin/sshd -D", 2)}, slotsPerWorker=2)
    lines = unshared("run", save(unshared, job)).stdout.splitlines()
    # mpirun warns whenever its child reaches exec before mpirun has called setpgid for it.
    assert [line for line in lines if "plm:rsh: Warning: setpgid" not in line] == 4 * ["[launcher-0] worker"]


def test_an_mpijob_may_have_mpich(unshared_testbed):
    user = unshared_testbed(2).user
    subprocess.run(["mpicc.mpich", "-o", user.home / "sum", PROGRAMS / "all_reduce.c"], check=True)
    worker = role("/usr/sbin/sshd -D", 2, resources={"limits": {"cpu": 5}})
    roles = {"Launcher": role("PROGRAM=./sum mpiexec.mpich sh -c '$PROGRAM'"), "Worker": worker}
    job = manifest("MPIJob", roles, slotsPerWorker=2, mpiImplementation="MPICH")
    said = user("run", save(user, job)).stdout
    assert (said.count("on h0 has the sum 6"), said.count("on h1 has the sum 6")) == (2, 2)


def test_an_elastic_job_meets_at_torchruns_rendezvous(unshared_testbed):
    bed = unshared_testbed(2)
    command = [sys.executable, "-m", "torch.distributed.run", "--no-python", "printenv", "WORLD_SIZE"]
    worker = role(replicas=2, command=command, resources={"limits": {"cpu": 8}})
    job = manifest(
        "PyTorchJob",
        {"Worker": worker},
        elasticPolicy={"rdzvBackend": "etcd", "minReplicas": 1, "maxReplicas": 9, "nProcPerNode": 1},
    )
    bed.user.write("job.json", json.dumps(job))
    assert bed.muster("run", "--time", "2m", "job.json").stdout.count("] 2\n") == 2


@pytest.mark.parametrize(
    ("restart", "code", "attempts"),
    [("Never", 137, 1), ("ExitCode", 3, 1), ("ExitCode", 137, 2), ("OnFailure", 3, 2)],
)
def test_the_failed_roles_policy_decides_on_a_restart(unshared, restart, code, attempts):
    roles = {"Master": role(FOREVER), "Worker": role(f"exit {code}", restart=restart)}
    unshared("run", save(unshared, manifest("PyTorchJob", roles, runPolicy={"backoffLimit": 1})), status=code)
    assert len(unshared.json("show", 1)["attempts"]) == attempts
    unshared("run", "--max-restarts=1", "job.yaml", status=code)
    assert len(unshared.json("show", 2)["attempts"]) == 2


def test_success_is_the_leaders_and_its_peers_may_finish(unshared):
    first_only = role(f"[ $MUSTER_REPLICA = 0 ] || {FOREVER}", 2)
    unshared(
        "run",
        save(unshared, manifest("TFJob", {"Worker": first_only}, runPolicy={"cleanPodPolicy": "Running"})),
    )
    led = unshared.outside("led")
    roles = {"Master": role(f"touch {led}"), "Worker": role(f"{gate(led)}; sleep 0.3; echo saved")}
    assert unshared("run", save(unshared, manifest("PyTorchJob", roles))).stdout == "[worker-0] saved\n"


def test_a_pod_runs_in_its_image_with_its_volumes(root, unshared):
    image = make_image(
        unshared.home / "image.tar", Entrypoint=["sh", "-c"], Cmd=["echo default"], WorkingDir="/app"
    )
    unshared.write("data/sub/set", "mounted")
    volumes = [
        {"name": "data", "hostPath": {"path": f"{unshared.home}/data"}},
        {"name": "work", "emptyDir": {}},
    ]
    mounts = [
        {"name": "data", "mountPath": "/data", "subPath": "sub", "readOnly": True},
        {"name": "work", "mountPath": "/work"},
    ]
    inside = {"image": str(image), "command": None, "volumeMounts": mounts, "pod": {"volumes": volumes}}
    code = "touch /work/a; touch /data/b 2>/dev/null; echo $PWD $(cat /data/*) $(ls /work)"
    roles = {
        "Master": role(args=[code], **inside),
        "Worker": role(resources={"requests": {"memory": "2Mi"}}, **inside),
    }
    assert sorted(unshared("run", save(unshared, manifest("PyTorchJob", roles))).stdout.splitlines()) == [
        "[master-0] /app mounted a",
        "[worker-0] default",
    ]


def worker(**fields):
    return manifest("PyTorchJob", {"Worker": role(**fields)})


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (
            worker(
                volumeMounts=[{"name": "v", "mountPath": "/v"}],
                pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]},
            ),
            "persistentVolumeClaim",
        ),
        (worker(env=[{"name": "K", "valueFrom": {"secretKeyRef": {"name": "s"}}}]), "muster secret set"),
        (worker(pod={"initContainers": [{"name": "fetch"}]}), "one container"),
        (worker(resources={"limits": {"google.com/tpu": 4}}), "only NVIDIA"),
        (worker(resources={"limits": {"nvidia.com/gpus": 1}}), "ask for nvidia.com/gpu"),
        (worker(args=["/gcs/bucket"]), "buckets_dir"),
        (manifest("MPIJob", {"Launcher": role()}, mpiImplementation="Intel"), "Open MPI or MPICH"),
        (train_job("flux-distributed", command=["x"]), "no runtime 'flux-distributed'"),
    ],
)
def test_what_would_change_the_result_is_refused_and_a_dry_run_warns(user, document, words):
    refused = user("submit", save(user, document), status=2).stderr
    shown = user("submit", "--dry-run", "--json", "job.yaml")
    assert refused.startswith("error: job.yaml:")
    assert words in refused
    assert words in shown.stderr
    assert json.loads(shown.stdout)["roles"][0]["replicas"] == 1


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([worker(resources={"limits": {"memory": "16GB"}})], "memory: '16GB' is not a quantity"),
        ([worker(resources={"limits": {"memory": "512m"}})], "write it like 512Mi"),
        ([worker(comand=["x"], command=None, image="i") | {"status": {}}], "did you mean"),
        ([worker(volumeMounts=[{"mountPath": "/d"}], pod={"volumes": [{}]})], "there is no volume"),
        ([worker(restart="Sometimes")], "is none of Always"),
        ([manifest("PyTorchJob", {"Wroker": role()})], "did you mean 'worker'"),
        ([manifest("PyTorchJob", {"Master": role(replicas=2)})], "at most one master"),
        ([manifest("TFJob", {})], "there are no replicas"),
        ([worker(), worker()], "a second job"),
        ([{"apiVersion": "batch/v1", "kind": "Job"}], "does not run the kind 'Job'"),
        (
            [{"workerPoolSpecs": [{"replicaCount": 2, "containerSpec": {"imageUri": "i"}}]}],
            "the first pool has one replica",
        ),
    ],
)
def test_mistakes_name_their_line(user, documents, words):
    user.write("job.yaml", yaml.safe_dump_all(documents).replace("command: null", ""))
    refused = user("submit", "--dry-run", "job.yaml", status=2).stderr
    assert refused.startswith("error: job.yaml:")
    assert words in refused


def test_what_has_no_meaning_is_named_and_flags_win(user):
    job = worker(
        imagePullPolicy="Always",
        resources={"limits": {"cpu": "1e1", "memory": "1.5G", "nvidia.com/gpu": "2"}},
        pod={"tolerations": [{"key": "a"}]},
    )
    job["spec"]["runPolicy"] = {"suspend": True, "activeDeadlineSeconds": 90, "ttlSecondsAfterFinished": 1}
    read = user("submit", "--dry-run", "--json", "--gpus", "a100:1", save(user, job))
    assert (
        read.stderr == "warning: without effect here: imagePullPolicy, tolerations, ttlSecondsAfterFinished\n"
    )
    spec = json.loads(read.stdout)
    assert (spec["hold"], spec["time_limit_s"]) == (True, 90)
    assert spec["roles"][0].items() >= {"cpus": 10, "memory_mib": 1431, "gpus": 1, "gpu_type": "a100"}.items()


def test_a_vertex_job_has_its_pools_and_its_bucket(user):
    user.up_unshared("--nodes", 2, "--cpus", 8, "--gpus", 1, "--mem", "32G")
    container = {
        "command": ["sh", "-c", 'env; echo "ARG=$0"; echo model >${AIP_MODEL_DIR}m', "--data=gs://b/set"]
    }
    machine = {"machineType": "n1-standard-4", "acceleratorType": "NVIDIA_TESLA_T4", "acceleratorCount": 1}
    pool = {"machineSpec": machine, "replicaCount": "1", "containerSpec": container}
    reducers = {"replicaCount": 2, "containerSpec": {"imageUri": "example.org/training/reductionserver"}}
    spec = {
        "workerPoolSpecs": [pool, pool, reducers],
        "baseOutputDirectory": {"outputUriPrefix": "gs://b/out"},
    }
    seen = variables(user, {"displayName": "two pools", "jobSpec": spec})["workerpool1-0"]
    cluster = json.loads(seen["CLUSTER_SPEC"])
    assert (list(cluster["cluster"]), cluster["task"]) == (
        ["workerpool0", "workerpool1"],
        {"type": "workerpool1", "index": 0},
    )
    assert json.loads(seen["TF_CONFIG"])["cluster"]["chief"] == cluster["cluster"]["workerpool0"]
    assert (seen["ARG"], seen["MUSTER_CPUS"], seen["MUSTER_GPUS"]) == (
        f"--data={user.dir}/buckets/b/set",
        "4",
        "1",
    )
    assert len(seen["MUSTER_REDUCERS"].split(",")) == 2
    assert (user.dir / "buckets/b/out/model/m").read_text() == "model\n"


def test_presets_give_defaults_to_jobs_and_runtimes_to_trainjobs(user):
    config = (
        "presets:\n  Big: {runtime: jax, nodes: 2, gpus: 1, env: {A: site, B: site}, description: For all}\n"
    )
    user.up_unshared("--nodes", 2, "--gpus", 2, "--config", user.write("s.yaml", config))
    listed = user("runtimes").stdout
    assert "big jax nodes=2 gpus=1 env=A=site env=B=site For all" in " ".join(listed.split())
    assert listed.splitlines()[-1].split()[-2:] == ["4", "2"]
    ran = user.run(
        "--runtime", "big", "--replicas", 1, "-e", "B=mine", sh="echo $A $B $JAX_NUM_PROCESSES $MUSTER_GPUS"
    )
    assert ran.stdout == "[node-0] site mine 1 1\n"
    assert variables(user, train_job("big", command=["env"]))["node-1"]["JAX_PROCESS_ID"] == "1"
    pod = {"containers": [{"name": "node", "command": ["env"], "env": [{"name": "A", "value": "runtime"}]}]}
    jobs = [{"name": "node", "template": {"spec": {"template": {"spec": pod}}}}]
    spec = {"mlPolicy": {"numNodes": 3, "xgboost": {}}, "template": {"spec": {"replicatedJobs": jobs}}}
    own = {"kind": "TrainingRuntime", "metadata": {"name": "big"}, "spec": spec}
    assert (
        variables(user, train_job("big"), own)["node-2"].items()
        >= {"DMLC_TASK_ID": "2", "A": "runtime"}.items()
    )
    user.write("s.yaml", "presets:\n  big: {gpsu: 1}\n")
    assert (
        "s.yaml:2: unknown key 'gpsu'"
        in user("--check", "--config", "s.yaml", program="muster-scheduler", status=None).stderr
    )
