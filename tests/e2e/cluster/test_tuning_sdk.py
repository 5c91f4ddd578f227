"""Experiments from Python, and Katib's manifests and client."""

import csv
import json
import math

import corpus
import pytest
import yaml
from harness import FOREVER
from images import make_image
from muster import InvalidJob, JobFailed, MusterError, NotFound, search
from muster.compat import katib


def test_a_function_gets_typed_values_and_returns_its_score(unshared_client):
    def train(data, lr, width, activation, shape, noise, scale):
        assert (type(lr), type(width), shape, scale) == (float, int, [1, 2], 2)
        assert width % 8 == 0
        assert noise > 0
        return {"accuracy": activation(data) - lr, "note": "no number"}

    space = {
        "lr": search.double(1e-3, 1e-1, log=True),
        "width": search.int(8, 64, 8),
        "activation": search.categorical([math.floor, math.ceil]),
        "shape": [1, 2],
        "noise": search.log_normal(0, 1),
    }
    study = unshared_client.tune(
        train, space, args=[0.5], kwargs={"scale": 2}, maximize="accuracy", algorithm="sobol", max_trials=4
    )
    best = study.wait(check=True).best()
    assert best.parameters["activation"] is math.ceil
    assert best.score == 1 - best.parameters["lr"] == best.job.result()["accuracy"]
    assert best == study.trials()[0]
    assert unshared_client.study("train").best().parameters["activation"] == "ceil"
    assert study._repr_html_().count(">SUCCEEDED</td>") == 5
    assert len(study.update(max_trials=5).wait().trials()) == 5
    study.delete()
    assert unshared_client.studies() == unshared_client.jobs(all=True) == []


def test_a_command_is_tuned_and_mistakes_raise(unshared_client):
    study = unshared_client.tune(
        ["sh", "-c", "sleep {{x}}"], {"x": [600, 601]}, minimize="loss", algorithm="grid"
    )
    with pytest.raises(TimeoutError, match="still RUNNING"):
        study.wait(0.01)
    with pytest.raises(NotFound, match="with a score"):
        study.best()
    study.stop()
    with pytest.raises(JobFailed, match="stopped by"):
        study.wait(check=True)
    with pytest.raises(InvalidJob, match="min 2 is above max 1"):
        unshared_client.tune(lambda x: x, {"x": search.double(2, 1)}, minimize="loss")
    with pytest.raises(InvalidJob, match="'y'"):
        unshared_client.tune(lambda x: x, {"x": 1, "y": search.double(0, 1)}, minimize="loss")
    with pytest.raises(InvalidJob, match="no objective"):
        unshared_client.tune(lambda x: x, {"x": search.double(0, 1)})


def test_katibs_examples_give_the_expected_experiments(user):
    folder = corpus.find("corpus/manifests")
    with (folder / "EXPECTED.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["kind"] == "Experiment"]
    assert len(rows) == 15
    for row in rows:
        result = user("tune", "submit", "--dry-run", "--json", folder / row["file"])
        plan = json.loads(result.stdout)
        roles = plan["spec"]["roles"]
        found = {
            "name": plan["name"],
            "roles": ",".join(sorted(f"{each['name']}={each['replicas']}" for each in roles)),
            "total_replicas": sum(each["replicas"] for each in roles),
            "total_gpus": sum(each["replicas"] * each["gpus"] for each in roles),
            "algorithm": plan["algorithm"],
            "parameter_count": len(plan["parameters"]),
            "maxTrialCount": plan["max_trials"],
            "parallelTrialCount": plan["parallel"],
        }
        assert {key: str(value) for key, value in found.items()} == {key: row[key] for key in found}
        assert "pbt" not in result.stderr


def experiment(code, image=None, **spec):
    container = {
        "name": "main",
        "image": image,
        "command": ["sh", "-c", code + " # {{x}} ${trialParameters.a}"],
    }
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {"name": "fit", "namespace": "team"},
        "spec": {
            "objective": {"type": "maximize", "objectiveMetricName": "acc"},
            "algorithm": {"algorithmName": "grid"},
            "parameters": [{"name": "x", "parameterType": "int", "feasibleSpace": {"min": "1", "max": "2"}}],
            "trialTemplate": {
                "trialParameters": [{"name": "a", "reference": "x"}],
                "trialSpec": {"kind": "Job", "spec": {"template": {"spec": {"containers": [container]}}}},
            },
        }
        | spec,
    }


def test_a_manifest_runs_with_its_collector_and_strategy(unshared, tmp_path):
    document = experiment(
        """printf '{"acc": "9"}\\n{"acc": "${trialParameters.a}"}\\n' > /katib/m.json""",
        str(make_image(tmp_path / "image.tar", Env=["PATH=/bin"])),
        metricsCollectorSpec={
            "collector": {"kind": "File"},
            "source": {"fileSystemPath": {"path": "/katib/m.json", "kind": "File", "format": "JSON"}},
        },
    )
    document["spec"]["objective"]["metricStrategies"] = [{"name": "acc", "value": "latest"}]
    unshared("tune", "submit", unshared.write("fit.yaml", yaml.safe_dump(document)))
    unshared("tune", "wait", "fit")
    best = json.loads(unshared("tune", "best", "--json", "fit").stdout)
    assert (best["parameters"], best["metrics"]) == ({"x": 2}, {"acc": 2})


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"algorithm": {"algorithmName": "darts"}, "nasConfig": {"a": 1}}, "no architecture search (darts)"),
        (
            {"metricsCollectorSpec": {"collector": {"kind": "TensorFlowEvent"}}},
            "no collector 'TensorFlowEvent'",
        ),
    ],
)
def test_what_is_lacking_is_refused_by_name_and_a_dry_run_warns(unshared, spec, words):
    path = unshared.write("fit.yaml", yaml.safe_dump(experiment("true", **spec)))
    assert words in unshared("tune", "submit", "--dry-run", path).stderr
    assert words in unshared("tune", "submit", path, status=2).stderr


def test_katibs_client_has_its_types_and_rules(unshared_client):
    def objective(parameters):
        from muster.compat.katib import report_metrics

        assert (type(parameters["a"]), parameters["b"]) == (str, 2)
        if parameters["a"] != "3":
            report_metrics({"acc": parameters["a"], "loss": 0.5})

    ours = katib.KatibClient(namespace="team")
    options = {"objective_metric_name": "acc", "additional_metric_names": ["loss"], "algorithm_name": "grid"}
    ours.tune("fit", objective, {"a": katib.search.int(1, 3), "b": 2}, max_trial_count=1, **options)
    ours.wait_for_experiment_condition("fit")
    ours.edit_experiment_budget("fit", max_trial_count=3)
    status = ours.wait_for_experiment_condition("fit").status
    assert (status.trials, status.succeeded_trial_list, status.trial_metrics_unavailable) == (
        3,
        ["fit-1", "fit-2"],
        1,
    )
    assert ours.get_optimal_hyperparameters("fit").to_dict() == {
        "best_trial_name": "fit-2",
        "parameter_assignments": [{"name": "a", "value": "2"}],
        "observation": {
            "metrics": [
                {"name": "acc", "latest": "2", "max": "2", "min": "2"},
                {"name": "loss", "latest": "0.5", "max": "0.5", "min": "0.5"},
            ]
        },
    }
    assert [each["name"] for each in ours.get_success_trial_details("fit")] == ["fit-1", "fit-2"]
    assert [log.metric.value for log in ours.get_trial_metrics("fit-1")] == ["1", "0.5"]
    with pytest.raises(MusterError, match="already exists"):
        ours.create_experiment(experiment(FOREVER))
    ours.delete_experiment("fit")
    ours.create_experiment(experiment("true", maxFailedTrialCount=1))
    with pytest.raises(RuntimeError, match=r"is Failed.*never reported acc"):
        ours.wait_for_experiment_condition("fit")
    assert ours.get_optimal_hyperparameters("fit") is None
    assert katib.KatibClient().list_experiments() == []


def test_katibs_client_tunes_a_gang(unshared_client):
    def objective(parameters):
        import os

        print(f"size={int(os.environ['WORLD_SIZE']) * float(parameters['a'])}")

    ours = katib.KatibClient()
    gang = katib.TrainerResources(2, 1, {"cpu": 1})
    options = {"objective_metric_name": "size", "max_trial_count": 1, "resources_per_trial": gang}
    ours.tune("gang", objective, {"a": katib.search.categorical([1.5])}, **options)
    best = ours.wait_for_experiment_condition("gang").status.current_optimal_trial
    assert best.observation.metrics[0].max == "3"
