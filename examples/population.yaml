# From this directory: muster tune submit population.yaml
name: population
command: [python, resumed_mlp.py, "--lr={{lr}}", "--momentum={{momentum}}", "--decay={{decay}}", "--epochs={{epochs}}"]
tune:
  parameters:
    lr: {min: 0.001, max: 1, log: true}
    momentum: {min: 0, max: 0.95}
    decay: {min: 1e-6, max: 0.01, log: true}
    epochs: {min: 4, max: 20, step: 4, type: int}
  maximize: accuracy
  algorithm: {name: pbt, population: 8, resource: epochs}
  parallel: 2
