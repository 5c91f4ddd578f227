"""The calls of Kubeflow's and Vertex AI's clients that their notebooks leave out."""

import os

import pytest
from harness import FOREVER, gate
from images import make_image
from muster import MusterWarning
from muster.compat import aiplatform, trainer, training
from muster.compat.tfjob import (
    TFJobClient,
    V1Container,
    V1ObjectMeta,
    V1PodSpec,
    V1PodTemplateSpec,
    V1ReplicaSpec,
    V1TFJob,
    V1TFJobSpec,
)


def conditions(job):
    return [(each.type, each.status) for each in job.status.conditions]


def test_create_job_counts_the_master_among_the_workers(unshared_client):
    def train(parameters):
        print(parameters["word"], os.environ["RANK"], os.environ["WORLD_SIZE"], os.environ["MINE"])

    kubeflow = training.TrainingClient(namespace="team")
    # The master's torchrun may take its store away while the worker's still waits, which then logs an error.
    variables = {"MINE": 1, "LOGLEVEL": "CRITICAL", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    options = {"name": "job", "train_func": train, "parameters": {"word": "$x"}, "env_vars": variables}
    kubeflow.create_job(num_workers=2, resources_per_worker={"cpu": 2, "memory": "4Gi"}, **options)
    with pytest.raises(RuntimeError, match="team/job already exists"):
        kubeflow.create_job(**options)
    job = kubeflow.wait_for_job_conditions("job")
    assert conditions(job) == [("Created", "True"), ("Running", "False"), ("Succeeded", "True")]
    assert (
        job.status.replica_statuses["Worker"].succeeded
        == job.spec.pytorch_replica_specs["Worker"].replicas
        == 1
    )
    assert job.status.completion_time >= job.metadata.creation_timestamp
    assert kubeflow.is_job_succeeded(job=job)
    logs, _ = kubeflow.get_job_logs("job", is_master=False)
    assert {pod: text.splitlines()[-1] for pod, text in logs.items()} == {
        "job-master-0": "$x 0 2 1",
        "job-worker-0": "$x 1 2 1",
    }
    assert [each.metadata.name for each in kubeflow.list_jobs()] == ["job"]
    assert kubeflow.list_pytorchjobs("default") == []
    kubeflow.delete_job("job")
    with pytest.raises(RuntimeError, match="there is no job team/job"):
        kubeflow.get_job("job")


def test_a_function_that_keeps_failing_fails_its_job(unshared_client):
    kubeflow = training.TrainingClient()
    kubeflow.create_job(name="job", train_func=lambda: 1 / 0)
    seen = []
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        kubeflow.wait_for_job_conditions("job", callback=lambda job: seen.append(conditions(job)[-1][0]))
    assert "Restarting" in seen
    assert (kubeflow.is_job_failed("job"), kubeflow.is_job_running("job")) == (True, False)


def test_a_tfjob_is_suspended_resumed_and_ends_with_its_chief(unshared_client, unshared):
    def role(code):
        container = V1Container(name="tensorflow", command=["sh", "-c", code])
        return V1ReplicaSpec(replicas=1, template=V1PodTemplateSpec(spec=V1PodSpec(containers=[container])))

    go = unshared.outside("go")
    roles = {"Chief": role(gate(go)), "PS": role(FOREVER)}
    tfjobs = TFJobClient()
    tfjobs.create(
        V1TFJob(
            metadata=V1ObjectMeta(name="tf"),
            spec=V1TFJobSpec(tf_replica_specs=roles, run_policy={"suspend": True}),
        )
    )
    assert (tfjobs.get_job_status("tf"), tfjobs.get_pod_names("tf")) == (
        "Suspended",
        {"tf-chief-0", "tf-ps-0"},
    )
    with pytest.raises(RuntimeError, match="Timeout waiting"):
        tfjobs.wait_for_job("tf", timeout_seconds=0.05)
    with pytest.raises(RuntimeError, match=r"only runPolicy\.suspend"):
        tfjobs.patch("tf", {"spec": {"successPolicy": "AllWorkers"}})
    tfjobs.patch("tf", {"spec": {"runPolicy": {"suspend": False}}})
    tfjobs.wait_for_condition("tf", ["Running"])
    go.touch()
    assert tfjobs.wait_for_job("tf")["status"]["replicaStatuses"] == {
        "Chief": {"succeeded": 1},
        "PS": {"succeeded": 1},
    }


def test_the_later_trainer_sdk(unshared_client):
    def train(word):
        print(word, os.environ["JAX_PROCESS_ID"])

    kubeflow = trainer.TrainerClient(trainer.KubernetesBackendConfig(namespace="team"))
    work = trainer.CustomTrainer(
        func=train, func_args={"word": "hi"}, num_nodes=2, resources_per_node={"gpu": 1}
    )
    name = kubeflow.train(runtime="jax-distributed", trainer=work)
    assert list(kubeflow.get_job_logs(name, step="node-1", follow=True)) == ["hi 1"]
    job = kubeflow.wait_for_job_status(name)
    assert (job.status, job.runtime.name, job.steps[1].device, job.steps[1].status) == (
        "Complete",
        "jax-distributed",
        "gpu",
        "Succeeded",
    )
    logs = kubeflow.get_job_logs(name)
    assert (list(logs), logs["trainer-node-0"]) == (["hi 0"], "hi 0\n")
    assert kubeflow.get_runtime("torch-distributed").trainer.accelerator_count == "4"
    assert [each.name for each in kubeflow.list_jobs()] == [name]


def test_a_custom_job_fails_and_is_cancelled(unshared_client):
    def job(code):
        pools = [{"replica_count": 1, "container_spec": {"command": ["sh", "-c", code]}}]
        return aiplatform.CustomJob("job", pools, staging_bucket="gs://staging")

    failing = job("echo broken; exit 4")
    with pytest.warns(MusterWarning), pytest.raises(RuntimeError, match="exited with code 4\nbroken"):
        failing.run(service_account="x")
    assert (failing.state, failing.error.code) == (aiplatform.JobState.JOB_STATE_FAILED, 4)
    endless = job(FOREVER)
    with pytest.warns(MusterWarning, match="gs://BUCKET"):
        endless.submit()
    aiplatform.CustomJob.get(endless.resource_name).cancel()
    with pytest.raises(RuntimeError, match="cancelled"):
        endless.wait()
    assert [each.name for each in aiplatform.CustomJob.list(filter='display_name="job"')] == ["2", "1"]


def test_the_trainers_later_calls(unshared_client, capsys):
    def train():
        from muster.compat.trainer import update_trainjob_status

        assert update_trainjob_status(50, metrics={"loss": "0.25", "phase": "warm-up"})

    kubeflow = trainer.TrainerClient()
    runtime = kubeflow.get_runtime("torch-distributed")
    assert runtime.kind is trainer.RuntimeKind.CLUSTER_TRAINING_RUNTIME
    kubeflow.get_runtime_packages(runtime)
    assert "\ntorch 2." in capsys.readouterr().out
    assert unshared_client.jobs(all=True) == []
    assert not trainer.update_trainjob_status(1)
    name = kubeflow.train(trainer=trainer.CustomTrainer(train, None, None, None, None, 1))
    metrics = unshared_client.job(name).wait(check=True).metrics()
    assert {name: metric.latest for name, metric in metrics.items()} == {"progress_percent": 50, "loss": 0.25}
    with pytest.raises(RuntimeError, match=r"1g\.5gb"):
        kubeflow.train(trainer=trainer.CustomTrainer(train, resources_per_node={"mig-1g.5gb": 1}))


@pytest.mark.parametrize("in_image", [False, True])
def test_a_custom_job_runs_a_local_script(request, unshared_client, unshared, in_image):
    image = ""
    if in_image:
        request.getfixturevalue("root")
        image = str(make_image(unshared.outside("image.tar"), python=True, Env=["PATH=/usr/bin:/bin"]))
    unshared.write(
        "src/task.py", "import os, sys\nprint(sys.argv[1], os.environ['WORD'], os.environ['RANK'])"
    )
    options = {"args": ["a b"], "environment_variables": {"WORD": "c"}, "replica_count": 2}
    job = aiplatform.CustomJob.from_local_script(
        "local", "src/task.py", image, staging_bucket=str(unshared.outside("bucket")), **options
    )
    job.run()
    assert "a b c 0" in list(job.job.logs(prefix=False))
    assert (len(job.job.replicas), job.network) == (2, "")
