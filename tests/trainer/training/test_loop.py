import json
from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image

from trainer.config.freezing import FreezeSettings, stages
from trainer.data.images.decode import PixelSpec, read_pixels
from trainer.data.images.pixels import open_pixels
from trainer.export.saving import export
from trainer.inputs.views import evaluation_view
from trainer.progress import silent
from trainer.scoring.metrics import score
from trainer.scoring.predictions import Predictions
from trainer.training.epoch import epoch_batches
from trainer.worker import device


def saved_model(lab, trained):
    test = score(export(trained.for_export, lab.models, silent))
    return keras.saving.load_model(trained.job.folder / "model.keras"), test


def score_with(model, job, split):
    pixels = open_pixels(job.dataset, split, evaluation_view(job.settings), None)
    probabilities = np.asarray(model(pixels.take(np.arange(len(pixels))).astype("float32")))
    return score(Predictions.of(np.log(probabilities), job.dataset.labels(split)))


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("depth", [1, 0])
def test_every_precision_learns_and_saves_a_float32_model(lab, precision, depth):
    trained = lab.train({"train.precision": precision, "freeze.depth": depth, "train.epochs": 8})
    classifier = lab.classifier(trained)
    assert trained.outcome.facts["precision"] == precision
    assert classifier.model.get_layer("top_conv").compute_dtype == precision.removeprefix("mixed_")
    assert classifier.model.get_layer("head_logits").compute_dtype == "float32"
    assert trained.values("train_loss")[-1] < trained.values("train_loss")[0] * 0.95
    step, _ = lab.step(trained.job, 3 * depth)
    assert step.scales_loss == (precision == "mixed_float16" and depth == 0)

    model, test = saved_model(lab, trained)
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}
    assert test == pytest.approx(score_with(model, trained.job, "test"), rel=1e-4)
    assert lab.train(trained.job.settings.model_dump()).results == trained.results


@pytest.mark.parametrize(
    ("gpu", "bfloat16", "depth", "expected"),
    [
        ("a GPU", True, 0, "mixed_bfloat16"),
        ("a GPU", False, 1, "mixed_float16"),
        (None, True, 1, "mixed_bfloat16"),
        (None, True, 0, "mixed_bfloat16"),
        (None, False, 1, "float32"),
    ],
)
def test_auto_precision_follows_the_device(lab, monkeypatch, gpu, bfloat16, depth, expected):
    monkeypatch.setattr(device.backend, "gpu", gpu)
    monkeypatch.setattr(device.backend, "gpu_has_bfloat16", bfloat16)
    monkeypatch.setattr(device, "cpu_is_fast_at_bfloat16", lambda: bfloat16)
    assert device.choose_precision(lab.job({"train.precision": "auto", "freeze.depth": depth}).settings) == expected


@pytest.mark.parametrize("precision", ["float32", "mixed_float16"])
def test_a_diverged_trial_fails_alone(lab, precision):
    healthy = {"freeze.depth": 0, "optimizer.name": "sgd", "train.precision": precision}
    before = lab.train(healthy)
    diverged = lab.train(healthy | {"optimizer.lr": 1e30})
    assert diverged.outcome.state == "failed"
    assert "diverged" in diverged.outcome.reason
    assert not diverged.job.weights.exists()
    assert lab.train(healthy).results == before.results


def test_the_best_epoch_of_all_stages_is_the_one_reported_and_saved(lab):
    changes = {"freeze.depth": 0, "freeze.stages": 1, "freeze.stage_epochs": 6, "freeze.stage_lr_factor": 1}
    trained = lab.train(changes | {"train.epochs": 7, "optimizer.lr": 0.3, "objective": "loss"})
    losses = trained.values("val_loss")
    assert trained.outcome.metrics["best_epoch"] == np.argmin(losses) + 1 < 7
    assert trained.outcome.metrics["val_loss"] == min(losses)
    model, _ = saved_model(lab, trained)
    assert score_with(model, trained.job, "validation")["loss"] == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("head", ["linear", "mlp", "attention"])
def test_the_saved_model_takes_raw_pixels_and_gives_the_trials_scores(lab, stripes, head, resize):
    trained = lab.train({"head.name": head, "input.resize": resize})
    model, _ = saved_model(lab, trained)
    card = json.loads((trained.job.folder / "model.json").read_bytes())
    names = lab.dataset.names("validation")
    pixels = np.stack([read_pixels(stripes / name, PixelSpec(**card["input"])) for name in names])
    labels = np.array([card["classes"].index(name.split("/")[0]) for name in names])
    scores = score(Predictions.of(np.log(model(pixels.astype("float32"))), labels))
    # A loss near zero is the difference of two large float32 logits.
    assert scores["loss"] == pytest.approx(trained.outcome.metrics["val_loss"], rel=1e-4, abs=1e-7)


def test_training_stops_when_patience_runs_out(lab):
    trained = lab.train({"optimizer.lr": 1e-30, "train.epochs": 20, "train.patience": 4})
    assert (trained.outcome.state, len(trained.curves), trained.outcome.metrics["best_epoch"]) == ("complete", 5, 1)


def test_a_trial_that_is_told_to_stop_is_pruned_unless_it_was_done_anyway(lab):
    assert lab.train(stop_after=2).outcome.state == "pruned"
    assert lab.train(stop_after=3).outcome.state == "complete"


def test_plateau_decay_works_on_top_of_warm_up_and_progressive_unfreezing(lab):
    changes = {"schedule.name": "plateau", "schedule.patience": 1, "schedule.factor": 0.1, "schedule.warmup_epochs": 1}
    staged = {"freeze.depth": 0.67, "freeze.stages": 1, "freeze.stage_epochs": 3, "freeze.batch_norm": True}
    trained = lab.train(changes | staged | {"optimizer.lr": 1e-20, "train.epochs": 4})
    assert np.array(trained.values("learning_rate")) * 1e20 == pytest.approx([1, 1, 1, 0.1 * 0.5])


def test_the_schedule_counts_updates(lab):
    trained = lab.train({"schedule.decay_steps": 4, "schedule.decay_rate": 0.5, "optimizer.lr_scaling": "linear"})
    expected = [0.02 * 16 / 32 * 0.5 ** ((updates - 1) / 4) for updates in trained.values("updates")]
    assert trained.values("learning_rate") == pytest.approx(expected)


def test_progressive_stages_unfreeze_from_the_top_at_falling_rates():
    freeze = FreezeSettings(depth=0.25, stages=3, stage_epochs=2, stage_lr_factor=0.5)
    assert stages(freeze, 20) == [(20, 1, 1), (15, 3, 0.5), (10, 5, 0.25), (5, 7, 0.125)]
    assert [stages(FreezeSettings(depth=depth), 5)[0].cut for depth in (0, 0.01, 0.99, 1)] == [0, 1, 4, 5]


def test_each_image_is_seen_once_an_epoch_and_never_alone():
    batches = epoch_batches(33, 16, seed=0, epoch=1)
    assert [len(batch) for batch in batches] == [16, 17]
    assert sorted(np.concatenate(batches)) == list(range(33))
    assert not np.array_equal(batches[0], epoch_batches(33, 16, seed=0, epoch=2)[0])


def test_from_scratch_the_training_sets_mean_is_subtracted(lab):
    job = lab.job({"backbone.weights": "random"})
    pixels = open_pixels(lab.dataset, "train", evaluation_view(job.settings), None)
    first_layer = lab.models.classifier(job, silent).network.operations[0]
    normalised = np.asarray(first_layer(pixels.take(np.arange(len(pixels))).astype("float32")))
    assert np.abs(normalised.mean((0, 1, 2))).max() < 0.01


def test_limits_skip_a_trial_without_training_it(lab):
    metrics = lab.train().outcome.metrics
    assert metrics["flops"] == 16 * 16 * 8 * 27 + 16 * 16 * 8 * 9 + 8 * 8 * 24 * 72 + (8 + 24) * 3
    for limit in ({"max_flops": metrics["flops"] - 1}, {"max_memory_gb": metrics["estimated_memory_gb"] / 2}):
        skipped = lab.train(**limit)
        assert (skipped.outcome.state, skipped.curves) == ("skipped", [])
    assert lab.train(max_flops=metrics["flops"]).outcome.state == "complete"


def test_the_limit_on_memory_counts_micro_batches(lab):
    whole = {"freeze.depth": 0, "train.epochs": 1, "input.batch_size": 64}
    limit = lab.train(whole).outcome.metrics["estimated_memory_gb"] / 2
    assert lab.train(whole, max_memory_gb=limit).outcome.state == "skipped"
    assert lab.train(whole | {"input.micro_batch_size": 16}, max_memory_gb=limit).outcome.state == "complete"


def test_augmented_samples_tensorboard_logs_and_a_trace_are_written_on_request(lab):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert [path.name for path in lab.train().job.folder.iterdir()] == ["w"]
    trained = lab.train({"augment.rotation": 0.2, "train.tensorboard": True, "train.profile": True})
    folder = trained.job.folder
    assert Image.open(folder / "augmented.jpg").size == (6 * 32, 3 * 32)
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Tensors("val_loss")
    assert [event.tensor_proto.float_val[0] for event in events] == pytest.approx(trained.values("val_loss"))
    assert next((folder / "tensorboard").rglob("*.xplane.pb")).stat().st_size


def test_without_a_test_split_there_is_no_test_score(lab):
    job = lab.train().for_export
    job = replace(job, dataset=replace(job.dataset, items=job.dataset.items | {"test": ()}))
    assert export(job, lab.models, silent) is None
