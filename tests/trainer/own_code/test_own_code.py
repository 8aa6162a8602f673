import shutil
from dataclasses import replace

import numpy as np
import pytest

from sweeps.report.statistics import Evidence
from tests.own_functions import OWN, doubt_of_na
from trainer.config.class_weights import class_weights
from trainer.config.training import TrainSettings
from trainer.errors import InputError
from trainer.export.saving import export
from trainer.own_code.admission import admitted, own_code_facts, try_own_code
from trainer.progress import silent
from trainer.scoring.metrics import score
from trainer.scoring.own_metrics import OwnMetrics
from trainer.scoring.predictions import Predictions
from trainer.serving import Predictor
from trainer.training.losses import build_loss

EVERYTHING = {"augment.function": f"{OWN}:erased", "augment.cutmix": 1, "augment.mixup": 0.4, "augment.hue": 0.1}
EVERYTHING |= {"train.loss": f"{OWN}:doubled_for_na", "objective": f"{OWN}:doubt_of_na", "train.class_weights": "NA:2"}


def test_focal_loss_is_that_of_keras():
    import keras

    random = np.random.default_rng(0)
    targets, logits = np.float32(random.dirichlet([0.3] * 4, 9)), np.float32(random.normal(0, 2, (9, 4)))
    expected = keras.losses.categorical_focal_crossentropy(targets, keras.ops.softmax(logits), alpha=1, gamma=1.5)
    found = build_loss(TrainSettings(loss="focal", focal_gamma=1.5), "abcd")(targets, logits)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_loss_gets_the_weights_mixing_and_smoothing_of_the_built_in_one(lab):
    changes = {"train.class_weights": "NA:3+=1+1:0.5", "augment.label_smoothing": 0.1, "augment.mixup": 1}
    plain = lab.train(changes).values("train_loss")
    assert lab.train(changes | {"train.loss": f"{OWN}:cross_entropy"}).values("train_loss") == pytest.approx(
        plain, 1e-3
    )
    assert lab.train(changes | {"train.loss": "focal"}).values("train_loss")[0] < 0.8 * plain[0]


def test_weights_by_name_keep_their_ratios_and_a_mean_of_one():
    weights = class_weights("a:b:3+c++:5e-1", labels := np.array([0, 1, 1, 2]), ("a:b", "c++", "d"))
    assert weights / weights[2] == pytest.approx([3, 0.5, 1]) and weights[labels].mean() == pytest.approx(1)


def test_sharing_a_pause_and_a_move_of_the_file_change_nothing(lab, tmp_path):
    shared = lab.train(EVERYTHING)
    assert lab.train(EVERYTHING, cache=None).results == shared.results
    lab.train(EVERYTHING, stop_after=2, stop_as="paused", checkpoint=tmp_path / "checkpoint")
    moved = str(shutil.copy(OWN, tmp_path / "moved.py"))
    changes = {key: value.replace(OWN, moved) if isinstance(value, str) else value for key, value in EVERYTHING.items()}
    resumed = lab.train(changes, checkpoint=tmp_path / "checkpoint")
    assert resumed.results == shared.results and resumed.outcome.seconds_before > 0
    assert np.array_equal(resumed.outcome.predictions.own, shared.outcome.predictions.own)


def test_cached_features_follow_the_code_and_its_neighbours(lab, tmp_path):
    (tmp_path / "mine.py").write_text("import own_helper\ndef darker(image, random): return image // own_helper.BY")

    def losses(helper):
        (tmp_path / "own_helper.py").write_text(helper)
        return lab.train({"augment.function": f"{tmp_path}/mine.py:darker", "train.epochs": 1}).values("val_loss")

    assert losses("BY = 2") == losses("BY = 2  # Half.") != losses("BY = 16")
    job = lab.job({"augment.function": f"{tmp_path}/mine.py:darker"})
    expected = replace(job, own_code=own_code_facts(job)["own_code"])
    (tmp_path / "own_helper.py").write_text("BY = 3")
    with pytest.raises(InputError, match="has changed while the sweep ran"):
        try_own_code(expected)


@pytest.mark.parametrize("head", [{}, {"head.name": "ridge"}, {"head.name": "ridge", "head.fit_on": "all"}])
def test_a_metric_is_that_of_the_saved_model_and_picks_the_epoch(lab, head):
    trained = lab.train(head | {"objective": f"{OWN}:doubt_of_na", "train.metrics": f"{OWN}:hits"})
    metrics = trained.outcome.metrics
    assert trained.values("val_hits") == pytest.approx(trained.values("val_accuracy"))
    assert metrics["val_doubt_of_na"] == max(trained.values("val_doubt_of_na"))
    assert score(trained.outcome.predictions)["doubt_of_na"] == pytest.approx(metrics["val_doubt_of_na"])
    if not head:
        tested = export(replace(trained.for_export, temperature=metrics["temperature"]), lab.models, silent)
        model, data = Predictor(trained.job.folder), lab.dataset
        for split, found in {"validation": metrics["val_doubt_of_na"], "test": score(tested)["doubt_of_na"]}.items():
            probabilities = model.probabilities([item.blob.path for item in data.items[split]])
            assert found == pytest.approx(doubt_of_na(data.labels(split), probabilities, data.classes), abs=1e-4)


@pytest.mark.parametrize("count", [60, 3000])
def test_the_paired_test_sees_as_much_doubt_in_a_metric_as_in_the_same_built_in_one(lab, count):
    own = OwnMetrics(admitted(lab.job({"objective": f"{OWN}:hits"})).settings, lab.dataset.classes)
    labels, random, costs = np.arange(count) % 3, np.random.default_rng(0), {"hits": 0, "accuracy": 0}
    for sign in (1, -1):
        logits = random.normal(size=(count, 3)) + np.eye(3)[labels]
        predictions = own.added(Predictions.of(logits, labels), logits, 1, np.arange(count))
        costs = {name: total + sign * Evidence.of([predictions], name).costs for name, total in costs.items()}
    assert np.sum(costs["hits"] ** 2) == pytest.approx(
        np.sum(costs["accuracy"] ** 2), rel=1e-6 if count < 100 else 0.35
    )


@pytest.mark.parametrize(
    ("key", "code", "message"),
    [
        ("train.loss", "def f(a, b) return", "SyntaxError"),
        ("train.loss", "import absent\ndef f(a, b): ...", "in line 2 with ModuleNotFoundError"),
        ("train.loss", "def f(a, b): return keras.ops.mean(b)", "returned one number"),
        ("train.loss", "def f(a, b): return numpy.sum(numpy.asarray(b), 1)", "computed with keras.ops"),
        ("train.loss", "def f(a, b): return keras.ops.sum(a, 1)", "no gradient"),
        ("train.loss", "def f(a, b): return keras.ops.sum(keras.ops.log(b), 1)", "not finite"),
        ("objective", "def f(a): return 1", "TypeError"),
        ("objective", "def f(a, b): return b.mean(0)", "no single number"),
        ("objective", "def f(a, b): return 1 if b.argmax(1).any() else numpy.nan", "never predicted"),
        ("augment.function", "def f(a, b): a[0] = 0", "returned a NoneType"),
        ("augment.function", "def f(a, b): return a[2:]", "returned the shape"),
        ("augment.function", "def f(a, b): return a / 255", "from 0 to 1"),
        ("augment.function", "def f(a, b): return numpy.random.default_rng().permutation(a)", "two results"),
        ("augment.function", "raise SystemExit(3)\nf = 1", "SystemExit"),
    ],
)
def test_a_broken_function_is_named_with_its_fault(lab, tmp_path, key, code, message):
    (tmp_path / "broken.py").write_text(f"import keras, numpy\n{code}")
    with pytest.raises(InputError, match=f"broken.py:f cannot be used.*{message}"):
        try_own_code(lab.job({key: f"{tmp_path}/broken.py:f"}))
