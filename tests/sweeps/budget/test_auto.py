"""`sweep=auto`, on a simulated machine."""

import shutil

import pytest

from tests.simulation import interrupt_once
from trainer.errors import InputError, WorkerError


@pytest.fixture
def attempt(command, many, monkeypatch):
    """The tests share a cache, for its scan of the images, and must not share a measured speed."""
    monkeypatch.setattr("sweeps.budget.speed.Speed.remember", lambda *_: None)
    data = f"data.path={many}", "data.near_copies=false", f"cache.dir={many.with_name('cache-of-many')}"
    return lambda *words: command("-m", "sweep=auto", *data, "--json", *words)


@pytest.fixture
def auto(attempt):
    return lambda *words: attempt(*words).json


def backbones(settings):
    return {member.backbone.name for member in settings.members}


def test_auto_probes_joins_and_tunes_and_a_larger_budget_goes_on_from_there(auto, machine):
    simulated = machine(2, dinov2_s=3)
    first = auto("sweep.timeout=300")
    best, trained = first["best"], simulated.worker.trained
    assert 0.9 * 300 < simulated.now < 1.05 * 300
    assert {trial["state"] for trial in first["trials"]} == {"complete"}
    assert trained[0].train.sample and any(len(own.members) > 1 and own.fits_on_validation for own in trained)
    # The probes score best here, by their flattering sample.
    assert best["stage"] == "search" and best["params"]["freeze.depth"] < 1 and best["params"]["backbone.joined"]
    assert best["settings"]["freeze"]["head_start"] == "none" and best["settings"]["augment"]["label_smoothing"]
    assert not best["settings"]["augment"]["flip_vertical"]
    small = next(trial for trial in first["trials"] if trial["number"] == first["small_model"])
    assert small["stage"] == "search" and "backbone.joined" not in small["params"]

    simulated.worker.created = simulated.now
    assert auto("sweep.timeout=300")["trials"] == first["trials"]
    longer = auto("sweep.timeout=900")
    assert 0.9 * 900 < simulated.now < 1.05 * 900
    assert longer["best"]["metrics"]["val_accuracy"] > best["metrics"]["val_accuracy"]


@pytest.mark.parametrize(("slowness", "budget"), [(1, 30), (8, 120), pytest.param(0.05, 90, marks=pytest.mark.slow)])
def test_a_budget_is_used_and_kept_on_any_machine(auto, machine, slowness, budget):
    simulated = machine(slowness)
    auto(f"sweep.timeout={budget}")
    assert 0.9 * budget < simulated.now < 1.05 * budget


def test_a_backbone_that_gains_nothing_on_the_sample_never_sees_all_images(auto, machine):
    simulated = machine(2)
    simulated.strengths["dinov2_s"] = 0
    auto("sweep.timeout=150")
    with_it = [own for own in simulated.worker.trained if "dinov2_s" in backbones(own)]
    assert with_it and all(own.train.sample for own in with_it)


def test_with_one_image_a_class_more_views_come_before_other_backbones(command, machine, many, tmp_path):
    for number, path in enumerate(sorted(many.glob("0/*"))[:200]):
        (tmp_path / f"scans/card {number}").mkdir(parents=True)
        shutil.copy(path, tmp_path / f"scans/card {number}")
    trained = machine(1).worker.trained
    words = "data.path=scans", "data.near_copies=false", "sweep.timeout=60", "cache.dir=cache"
    assert command("-m", "sweep=auto", *words).status == 0
    assert [own.views for own in trained[:3]] == [2, 8, 8] and len(trained[1].members) == 1
    assert all(own.augment.camera and own.solves for own in trained)


def test_with_many_images_the_time_goes_to_fine_tuning_and_not_to_a_frozen_pass(auto, machine, monkeypatch):
    monkeypatch.setattr("sweeps.budget.frozen.MANY_IMAGES", 800)
    monkeypatch.setattr("sweeps.budget.tuning.HEAD_SAMPLE", 100)
    monkeypatch.setattr("sweeps.budget.tuning.UPDATES_FOR_A_FRESH_HEAD", 10_000)
    monkeypatch.setattr("sweeps.budget.frozen.FIRST_SHARE", 0.01)
    simulated = machine(2)
    auto("sweep.timeout=60")
    first = next(own for own in simulated.worker.trained if not own.train.sample)
    assert first.freeze.depth < 0.5 and first.side >= 96 and first.freeze.head_sample == 100
    assert 0.9 * 60 < simulated.now < 1.05 * 60


def test_without_time_for_all_images_the_model_is_fitted_on_fewer(auto, machine):
    simulated = machine(150)
    best = auto("sweep.timeout=45", "input.resolution=64")["best"]
    assert best["stage"] == "search" and best["params"]["train.sample"] < 840
    assert simulated.now < 1.05 * 45


@pytest.mark.slow
def test_pinned_settings_are_left_alone(auto, machine):
    trained = machine(1).worker.trained
    auto("sweep.timeout=60", "backbone=resnet18", "input.resolution=80", "augment=leaves")
    assert {own.solves for own in trained} == {True, False}
    assert {(*backbones(own), own.side, own.augment.rotation) for own in trained} == {("resnet18", 80, 0.5)}
    trained.clear()
    auto("sweep.timeout=120", "freeze=none", "optimizer.lr=0.002")
    assert {(own.freeze.depth, own.optimizer.lr) for own in trained} == {(0, 0.002)}
    trained.clear()
    auto("sweep.timeout=40", "head=mlp")
    assert {own.head.name for own in trained} == {"mlp"}


def test_limits_hold_and_backbones_without_weights_are_left_out(attempt, machine, monkeypatch):
    def weights_file(backbone):
        if backbone.name == "dinov2_s":
            raise InputError("no connection")

    trained = machine(1).worker.trained
    monkeypatch.setattr("trainer.models.weights.hub.weights_file", weights_file)
    reply = attempt("sweep.timeout=100", "sweep.max_flops=3e9", "sweep.max_pixels_per_batch=3e5")
    assert reply.status == 0 and reply.err.count("dinov2_s could not be downloaded") == 1
    assert {name for own in trained for name in backbones(own)}.isdisjoint({"dinov2_s", "dinov2_b"})
    assert {own.resolution for own in trained} == {96} and any(len(own.members) > 1 for own in trained)


@pytest.mark.slow
def test_folds_and_repeats_fit_into_the_budget(auto, machine):
    simulated = machine(1)
    result = auto("sweep.timeout=300", "data.folds=2", "sweep.confirm=1", "sweep.leaders=2")
    assert 0.85 * 300 < simulated.now < 1.05 * 300
    assert len(result["best"]["folds"]) == 2
    assert len({trial["repeats"] for trial in result["trials"]} - {None}) == 2


@pytest.mark.slow
def test_every_worker_gets_trials_and_none_is_run_twice(auto, machine):
    simulated = machine(1, workers=3)
    auto("sweep.timeout=60", "executor.workers=3")
    assert len(simulated.homes) == 3
    assert len(set(simulated.worker.trained)) == len(simulated.worker.trained)


def test_an_interrupted_sweep_goes_on_with_its_trial_and_a_slow_start_does_not_use_up_the_rest(attempt, machine):
    simulated = machine(1)
    worker, words = simulated.worker, ("sweep.timeout=60", "freeze=top")
    interrupt_once(worker, after_trials=1)
    assert attempt(*words).status == 130
    simulated.now += 120
    trials = attempt(*words).json["trials"]
    assert {trial["state"] for trial in trials} == {"complete"}
    assert worker.epochs == sum(trial["metrics"]["epochs"] for trial in trials)
    assert trials[1]["metrics"]["epochs"] > 2


def test_a_sweep_whose_first_trials_crashed_still_has_its_budget(auto, machine):
    def crash(settings, epoch):
        raise WorkerError("boom")

    worker, words = machine(1).worker, ("sweep.timeout=20", "input.resolution=64")
    worker.before_epoch = crash
    assert auto(*words)["best"] is None
    worker.before_epoch = lambda settings, epoch: None
    assert auto(*words)["best"]


@pytest.mark.parametrize("teaching_helps", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_under_a_limit_large_models_only_teach_and_the_student_must_beat_its_backbone_alone(
    auto, machine, meter, teaching_helps
):
    simulated = machine(2)
    simulated.strengths |= {"mobilenetv3_large": 6, "dinov2_s": 12}
    simulated.teaching = 0.8 if teaching_helps else 2
    result = auto("sweep.timeout=400", "sweep.max_model_mb=6")
    ranked = [trial for trial in result["trials"] if trial["stage"] == "search"]
    assert {(own["params"]["backbone"], own["params"].get("backbone.joined")) for own in ranked} == {
        ("mobilenetv3_large", None)
    }
    alone, student, *_ = (trial for trial in ranked if "train.epochs" in trial["params"])
    assert "train.teacher" not in alone["params"] and "dinov2_s" in student["params"]["train.teacher"]
    assert any(trial["stage"] == "teacher" for trial in result["trials"])
    assert result["best"]["number"] == (student if teaching_helps else alone)["number"]
    assert not meter.measured and 0.85 * 400 < simulated.now < 1.05 * 400


def test_a_latency_limit_holds_on_a_machine_that_is_slower_than_expected(auto, machine, meter):
    machine(1)
    meter.slowness = 4
    result = auto("sweep.timeout=150", "sweep.max_latency_ms=12", "objective=[accuracy,size]")
    states = [(trial["state"], trial["metrics"]["latency"]) for trial in result["trials"] if trial["stage"] == "search"]
    assert states[0][0] == "skipped" and result["best"]["metrics"]["latency"] <= 12
    assert all((state == "skipped") == (latency > 12) for state, latency in states)
