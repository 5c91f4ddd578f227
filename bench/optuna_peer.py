"""Optuna's regrets. They depend on the seed alone and its GP is slow, so they are cached."""

import hashlib
import os
import warnings
from pathlib import Path

import objectives
import optuna
import torch

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster" / "optuna"


def sampler_for(algorithm: str, seed: int) -> optuna.samplers.BaseSampler:
    if algorithm == "cmaes":
        return optuna.samplers.CmaEsSampler(seed=seed)
    if algorithm == "gp":
        return optuna.samplers.GPSampler(seed=seed)
    return optuna.samplers.TPESampler(seed=seed, multivariate=algorithm == "multivariate-tpe")


def measure(algorithm: str, name: str, seed: int, trials: int) -> float:
    objective = objectives.OBJECTIVES[name]
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=sampler_for(algorithm, seed))
    for _ in range(trials):
        trial = study.ask()
        point = [trial.suggest_float(f"x{axis}", *bounds) for axis, bounds in enumerate(objective.box)]
        study.tell(trial, objective.function(point))
    return float(study.best_value) - objective.minimum


def regret(algorithm: str, name: str, seed: int, trials: int) -> float:
    inputs = (
        f"{optuna.__version__} {algorithm} {name} {seed} {trials} {Path(objectives.__file__).read_text()}"
    )
    kept = CACHE / hashlib.sha256(inputs.encode()).hexdigest()
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        kept.with_suffix(".new").write_text(repr(measure(algorithm, name, seed, trials)))
        kept.with_suffix(".new").replace(kept)
    return float(kept.read_text())
