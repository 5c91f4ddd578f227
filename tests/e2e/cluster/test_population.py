"""Population-based training."""

import json

import pytest
from images import make_image

# Each trial adds its own rate to those of the trials that it descends from.
TRAINING = """import json, os, sys
path = os.path.join(sys.argv[2], "state.json")
state = json.load(open(path)) if os.path.exists(path) else []
state.append(float(sys.argv[1]))
os.makedirs(sys.argv[2], exist_ok=True)
json.dump(state, open(path, "w"))
print(f"total={sum(state)}")
"""
SEARCH = """
command: [python, train.py, "{{rate}}", saved]
tune: {parameters: {rate: {min: 0, max: 1}}, maximize: total, max_trials: 12, parallel: 4, seed: 1,
  algorithm: {name: pbt, population: 4}}
"""
KATIB = """
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata: {name: population}
spec:
  maxTrialCount: 15
  parallelTrialCount: 3
  objective: {type: maximize, objectiveMetricName: total}
  algorithm:
    algorithmName: pbt
    algorithmSettings:
    - {name: suggestion_trial_dir, value: /var/log/katib/checkpoints/}
    - {name: n_population, value: "5"}
    - {name: truncation_threshold, value: "0.2"}
  parameters: [{name: rate, parameterType: double, feasibleSpace: {min: "0", max: "1", step: "0.01"}}]
  trialTemplate:
    primaryContainerName: main
    trialParameters: [{name: rate, reference: rate}]
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          spec:
            containers:
            - name: main
              image: IMAGE
              command:
              - sh
              - -c
              - cd /var/log/katib/checkpoints; echo ${trialParameters.rate} >> rates;
                awk '{n += $1} END {print "total=" n}' rates
"""


def line_of(trial, trials):
    earlier = line_of(trials[trial["parent"]], trials) if trial["parent"] else []
    return [*earlier, trial["parameters"]["rate"]]


def finish(user, text):
    experiment = user("tune", "submit", user.write("search.yaml", text)).stdout.strip()
    user("tune", "wait", experiment)
    shown = user.query("tune", "show", experiment)
    trials = {trial["trial"]: trial for trial in shown["trials"]}
    for trial in trials.values():
        assert trial["score"] == pytest.approx(sum(line_of(trial, trials)), abs=1e-5)
    return shown, trials


@pytest.mark.parametrize("cluster", ["muster", "unshared"])
def test_the_worst_go_on_from_the_files_of_the_best(request, cluster, sdk_as):
    user = request.getfixturevalue(cluster)
    user.enter_project()
    user.write("train.py", TRAINING)
    shown, trials = finish(user, SEARCH)
    assert [len(line_of(trials[number], trials)) for number in range(1, 13)] == [1] * 4 + [2] * 4 + [3] * 4
    ranked = sorted(range(1, 5), key=lambda number: trials[number]["score"])
    assert sorted(trials[number]["parent"] for number in range(5, 9)) == sorted([*ranked[1:], ranked[-1]])
    assert not (user.home / "saved").exists()
    user("tune", "pull", shown["id"], "best")
    assert json.loads(user.read("best/saved/state.json")) == line_of(shown["best"], trials)
    again = sdk_as(user).study(shown["id"]).pull("again")
    assert (again / "saved/state.json").read_text() == user.read("best/saved/state.json")


def test_katibs_manifest_passes_its_directory_on(root, unshared):
    image = make_image(unshared.outside("image.tar"), Env=["PATH=/bin"])
    shown, trials = finish(unshared, KATIB.replace("IMAGE", str(image)))
    assert len(line_of(shown["best"], trials)) == 3
