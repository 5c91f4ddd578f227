# From the repository's root: muster tune submit examples/tune.yaml
name: mlp
command: [python, examples/tuned_mlp.py, "--lr={{lr}}", "--width={{width}}", "--optimizer={{optimizer}}"]
tune:
  parameters:
    lr: {min: 0.0001, max: 0.3, log: true}
    width: {min: 32, max: 256, type: int, step: 32}
    optimizer: [SGD, Adam]
  maximize: accuracy
  early_stopping: {name: asha, max_steps: 27}
  max_trials: 30
  parallel: 2
