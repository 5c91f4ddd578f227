"""Unmodified trainings survive interruptions on hosts that share no files. bench/saves.py does more."""

import pytest
from trainings import HOSTS, LAB_CONFIG, TRAININGS, Interruption, Run, Way, undisturbed_weights

STEPS = 30


@pytest.mark.parametrize(
    ("name", "torchrun", "ways"),
    [
        ("transformers", False, [Way.PREEMPTION]),
        pytest.param("lightning", False, [Way.LOST_NODE], marks=pytest.mark.slow),
        pytest.param("sharded", False, [Way.REQUEUE, Way.TIME_LIMIT], marks=pytest.mark.slow),
        ("loop", True, [Way.KILL]),
    ],
    ids=list(TRAININGS),
)
def test_an_interrupted_training_ends_with_the_weights_of_an_undisturbed_one(
    multi_user_cluster, name, torchrun, ways
):
    lab = multi_user_cluster(HOSTS, config=LAB_CONFIG)
    run = Run(lab, TRAININGS[name], STEPS, torchrun=torchrun)
    run.start()
    run.await_saved_checkpoint()
    run.interrupt([Interruption(way, aims_at_write=True) for way in ways])
    weights = run.finish()
    assert [each.way for each in run.interruptions] == ways
    # A run that began again from nothing would end with the right weights too.
    assert all(each.resumed_from > 0 for each in run.interruptions)
    assert weights == undisturbed_weights(lab, TRAININGS[name], STEPS)
