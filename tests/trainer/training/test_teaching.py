from types import SimpleNamespace

import numpy as np
import pytest

from trainer.config.settings import Settings
from trainer.inputs.targets import TARGET_COLUMNS, Targets, Taught, taught_distributions


def test_a_teachers_targets_are_mixed_and_weighed_like_the_labels():
    random, classes, labels = np.random.default_rng(0), [*map(str, range(40))], np.array([0, 1, 1])
    targets = Targets(Settings(train={"class_weights": "0:3"}), labels, classes)
    named = np.stack([random.permutation(40)[:32] for _ in labels])
    targets.taught = Taught(named, 0.9 * random.dirichlet(np.ones(32), 3))
    mixing = SimpleNamespace(partners=np.array([1, 1, 0]), shares=np.array([0.25, 1, 0.5]))
    found = np.array(taught_distributions(targets.of(np.arange(3), mixing)[:, TARGET_COLUMNS:], 40))
    dense = np.full((3, 40), 0.1 / 40)
    np.put_along_axis(dense, named, targets.taught.shares + 0.1 / 40, 1)
    dense *= targets.class_weights[labels, None]
    shares = mixing.shares[:, None]
    assert np.allclose(found, shares * dense + (1 - shares) * dense[mixing.partners], atol=1e-6)


@pytest.mark.parametrize("freezing", [1, 0.5])
def test_a_student_learns_what_its_teacher_says(lab, monkeypatch, freezing):
    labels = lab.dataset.labels("train")
    wrong = Taught((labels[:, None] + np.arange(1, 4)) % 3, np.tile([1.0, 0, 0], (len(labels), 1)))
    monkeypatch.setattr("trainer.training.loop.taught", lambda *_: wrong)
    changes = {"train.teacher": "resnet18", "freeze.depth": freezing, "train.epochs": 6}
    assert lab.train(changes | {"train.teacher_weight": 1}).values("train_accuracy")[-1] < 0.2
    assert lab.train(changes | {"train.teacher_weight": 0.01}).values("train_accuracy")[-1] > 0.6


@pytest.mark.slow
def test_a_teacher_runs_once_for_all_its_students_and_sharing_changes_nothing(lab):
    changes = {"train.teacher": "resnet18@32", "train.epochs": 2}
    first = lab.train(changes)
    entries = {*lab.cache.root.rglob("*")}
    assert lab.train(changes | {"train.teacher_temperature": 4}).results != first.results
    assert {*lab.cache.root.rglob("*")} == entries
    assert lab.train(changes, cache=None).results == first.results != lab.train({"train.epochs": 2}).results


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train": {"teacher": "dinov2_z"}}, "train.teacher"),
        ({"train": {"teacher": "dinov2_s"}, "head": {"name": "ridge"}}, "set head=linear"),
    ],
)
def test_a_teacher_that_cannot_be_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        Settings(**values)
