"""Latency and size as objectives and as limits, and which trials keep their weights."""

import time
from pathlib import Path

import pytest

SPACE = "input.resolution=64,96,128", "optimizer.lr=0.001,0.01", "sweep.pruner=none", "sweep.confirm=0"


def kept():
    return {int(path.stem) for path in Path("runs/sweeps/sweep/weights").glob("*.npz")}


@pytest.mark.charts
def test_each_shape_is_measured_once_and_drawn_with_its_machine(sweep, meter):
    result = sweep(*SPACE, "objective=[accuracy,latency]").json
    assert [settings.resolution for settings in meter.measured] == [64, 96, 128]
    assert [trial["metrics"]["latency"] for trial in result["trials"]] == [1, 1, 2.25, 2.25, 4, 4]
    assert result["pareto"] == [4, 2, 0] and "ONNX Runtime" in result["timed_on"]
    page = Path(result["report"]).read_text()
    assert all(text in page for text in ("latency in milliseconds", "size in megabytes", result["timed_on"]))
    sweep(*SPACE, "objective=[accuracy,latency]", "optimizer.lr=0.001,0.01,0.1")
    assert len(meter.measured) == 3


def test_a_point_beyond_a_limit_is_not_trained(sweep, worker, meter):
    words = "backbone=mobilenetv3_large,resnet18", "sweep.max_latency_ms=3", "sweep.max_model_mb=6"
    result = sweep("input.resolution=96,128", "sweep.confirm=0", *words).json
    assert [(own.backbone.name, own.resolution) for own in worker.trained] == [("mobilenetv3_large", 96)]
    reasons = [trial["reason"] for trial in result["trials"]]
    assert reasons[1] == "4 ms exceed sweep.max_latency_ms=3" and "even in int8" in reasons[2]
    assert len(meter.measured) == 2


@pytest.mark.parametrize("sampler", ["grid", "random"])
def test_nothing_is_timed_while_a_trial_trains(sweep, worker, meter, sampler):
    training = set()

    def before_epoch(settings, epoch):
        (training.add if epoch < 8 else training.discard)(settings)
        time.sleep(0.002)

    worker.before_epoch, beside = before_epoch, []
    meter.before = lambda: beside.append(len(training))
    words = "objective=[accuracy,size]", "executor.workers=3", f"sweep.sampler={sampler}", "sweep.n_trials=6"
    assert sweep(*SPACE, *words).status == 0
    assert beside == [0, 0, 0]


def test_without_the_runtime_a_limit_is_refused_before_training(sweep, worker, monkeypatch):
    monkeypatch.setattr("sweeps.search.plan.find_spec", lambda name: None)
    reply = sweep("sweep.max_model_mb=6")
    assert reply.status == 2 and "'.[onnx]'" in reply.err and not worker.trained


def test_the_cheapest_tie_keeps_its_weights_though_it_is_no_leader(sweep, worker):
    result = sweep("input.resolution=96,112,128,144", "sweep.leaders=1", "sweep.pruner=none", "sweep.confirm=0").json
    assert (result["best"]["number"], result["verdict"]["cheapest"]) == (3, 0)
    assert kept() == {0, 3} and len(worker.trained) == 4


def test_a_cheapest_tie_whose_weights_were_given_up_is_trained_again(sweep, worker, monkeypatch):
    monkeypatch.setattr("sweeps.store.keeping.pareto_front", lambda *_: [])
    sweep("input.resolution=96,112,128", "sweep.leaders=1", "sweep.pruner=none", "sweep.confirm=0")
    assert kept() == {0, 2} and [own.resolution for own in worker.trained] == [96, 112, 128, 96]
