"""Transfer learning as the Keras guides teach it: a new input pipeline and a new model for each trial, then `fit`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from peers.curve import Curve
from peers.task import Outcome, Point, Task

BLOCK_NAME = re.compile(r"(stem|block\d[a-z]|top)_")


class Data:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.counts: dict[str, int] = {}

    def batches(self, split: str, point: Point) -> tf.data.Dataset:
        task = self._task
        images = keras.utils.image_dataset_from_directory(
            Path(task.folder, split),
            class_names=task.classes,
            image_size=(point.resolution, point.resolution),
            batch_size=None,
            shuffle=False,
            verbose=False,
        ).cache()
        self.counts[split] = len(images)
        # Shuffled after the cache, which would otherwise repeat the first epoch's batches.
        batches = (images.shuffle(len(images), task.seed) if split == "train" else images).batch(point.batch_size)
        if split == "train" and task.augments:
            augment = keras.layers.Pipeline(
                [
                    keras.layers.RandomRotation(task.rotation, dtype="float32"),
                    keras.layers.RandomZoom(task.zoom, dtype="float32"),
                    keras.layers.RandomContrast(task.contrast, dtype="float32"),
                ]
            )
            batches = batches.map(lambda x, labels: (augment(x, training=True), labels), tf.data.AUTOTUNE)
        return batches.prefetch(tf.data.AUTOTUNE)


def _freeze(backbone: keras.Model, task: Task, frozen_blocks: int) -> None:
    blocks: dict[str, list[keras.Layer]] = {}
    for layer in backbone.layers:
        if name := BLOCK_NAME.match(layer.name):
            blocks.setdefault(name[1], []).append(layer)
    if len(blocks) != task.blocks:
        raise ValueError(f"Expected {task.blocks} blocks, found {len(blocks)}.")
    for block in list(blocks.values())[:frozen_blocks]:
        for layer in block:
            layer.trainable = False
            # Freezing puts batch norm in inference mode, but would leave stochastic depth on.
            if isinstance(layer, keras.layers.Dropout):
                layer.rate = 0.0


def build_model(task: Task, point: Point) -> keras.Model:
    keras.utils.set_random_seed(task.seed)
    keras.config.set_dtype_policy("float32" if task.precision == "auto" else task.precision)
    shape = (point.resolution, point.resolution, 3)
    backbone = keras.applications.EfficientNetV2B0(include_top=False, weights=task.weights, input_shape=shape)
    _freeze(backbone, task, point.frozen_blocks)
    features = keras.layers.Dropout(task.dropout)(keras.layers.GlobalAveragePooling2D()(backbone.output))
    model = keras.Model(backbone.input, keras.layers.Dense(len(task.classes), dtype="float32")(features))
    rate = keras.optimizers.schedules.ExponentialDecay(point.learning_rate, task.decay_steps, task.decay_rate)
    model.compile(
        optimizer=keras.optimizers.Adam(rate),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model


class Referee(keras.callbacks.Callback):
    """Early stopping, pruning and keeping the best epoch's weights."""

    def __init__(self, task: Task, should_prune: Callable[[Curve], bool]) -> None:
        super().__init__()
        self._task, self._should_prune = task, should_prune
        self.curve = Curve()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        self.curve.add(logs["val_accuracy"], logs["val_loss"])
        if self.curve.is_at_best:
            self._best_weights = self.model.get_weights()
        ended, behind = self.curve.has_ended(self._task.epochs, self._task.patience), self._should_prune(self.curve)
        self.curve.pruned = behind and not ended
        self.model.stop_training = behind or ended

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if not (self.curve.is_at_best or self.curve.pruned):
            self.model.set_weights(self._best_weights)


def fit(
    model: keras.Model, data: Data, task: Task, point: Point, callbacks: Sequence[keras.callbacks.Callback]
) -> keras.callbacks.History:
    return model.fit(
        data.batches("train", point),
        validation_data=data.batches("validation", point),
        epochs=task.epochs,
        callbacks=list(callbacks),
        shuffle=False,
        verbose=0,
    )


def conclude(model: keras.Model, data: Data, point: Point, best: Curve, curves: Sequence[Curve]) -> Outcome:
    test = model.evaluate(data.batches("test", point), verbose=0, return_dict=True)
    return Outcome(
        val_accuracy=max(best.accuracies),
        test_accuracy=test["accuracy"],
        trials=len(curves),
        epochs=sum(curve.epochs for curve in curves),
        winner=point._asdict(),
        precision=model.dtype_policy.name,
        images=data.counts,
    )
