"""The compiled training and validation steps for one shape of model. Trials of that shape take turns with them.

Each call takes a stack of batches. A head's step costs less than a call does, so it gets many; any other gets one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import keras
import numpy as np
from keras import ops

from trainer.backend import Spec, backend
from trainer.backend.base import Shape, Tensor, Variable
from trainer.backend.charged import Charged
from trainer.config.optimizers import OptimizerSettings
from trainer.config.settings import Settings
from trainer.config.sharing import Partition
from trainer.inputs.targets import TARGET_COLUMNS, distributions, taught_columns, taught_distributions
from trainer.models import graph
from trainer.models.network import Classifier, read, write
from trainer.training.losses import build_loss, with_teacher
from trainer.training.optimizers import build_optimizer, zeros

RATE, EMA, SHARE = range(TARGET_COLUMNS, TARGET_COLUMNS + 3)
COLUMNS = SHARE + 1
"""Of a table with a row for each image: its targets, its update's rate and decay of the average, and its part's share
of the batch. A teacher's targets follow them."""


def _zeros_like(variables: Sequence[Variable]) -> list[Variable]:
    return [keras.Variable(zeros, shape=variable.shape, trainable=False) for variable in variables]


class Step:
    def __init__(
        self, classifier: Classifier, partition: Partition, settings: Settings, xla: bool, classes: Sequence[str]
    ) -> None:
        """It may depend on no settings but those that `sharing.step` names."""
        network, optimizer, cut = classifier.network, settings.optimizer, partition.trained_from
        self.classes, self._frozen_statistics = classifier.classes, settings.freeze.batch_norm
        self._entry, inputs, self._operations = classifier.after(partition.features)
        self._fixed = set(self._operations) - set(classifier.above(cut))
        self._loss = build_loss(settings.train, classes)
        self._teaching = settings.train if settings.train.teacher else None
        self._table = Spec((None, None, COLUMNS + taught_columns(self.classes) * bool(self._teaching)), "float32")
        self._tells_misses = settings.train.skip_learned > 0
        self._loops = partition.features.blocks == network.blocks
        self.takes_many = self._loops and not (settings.input.accumulates or settings.train.profile)
        top_down = [classifier.head, *map(network.block, reversed(range(cut, network.blocks)))]
        by_depth = [(depth, v) for depth, block in enumerate(top_down) for v in graph.variables(block)]
        self._trained = [variable for _, variable in by_depth if variable.trainable]
        self._others = [variable for _, variable in by_depth if not variable.trainable]

        self._inner = build_optimizer(optimizer, [depth for depth, variable in by_depth if variable.trainable])
        # float16 underflows small gradients, which matters only where they flow through the backbone.
        self.scales_loss = network.precision == "mixed_float16" and cut < network.blocks
        self._optimizer = keras.optimizers.LossScaleOptimizer(self._inner) if self.scales_loss else self._inner
        self._optimizer.build(self._trained)
        self._fresh = [value if value.any() else None for value in read(self._optimizer.variables)]

        self._averaged = classifier.weights(cut) if optimizer.ema else []
        self._averages = _zeros_like(self._averaged)
        self._sums = _zeros_like(self._trained if settings.input.accumulates else [])
        self._totals = keras.Variable("zeros", shape=(2,), dtype=backend.widest_float, trainable=False)

        self._state = [*self._trained, *self._others, *self._optimizer.variables, *self._averages, *self._sums]
        fixed = graph.variables([operation for operation in self._operations if operation in self._fixed])
        changing = partial(backend.compile, reads=fixed, assigns=[*self._state, self._totals], xla=xla)
        stack, self._dtype = inputs.stacked(), inputs.dtype
        self._train = Charged(f"step {cut}", changing(self._traced_train, [stack, self._table]))
        self._apply_sums = Charged(f"update {cut}", changing(self._traced_apply_sums, [self._table]))
        predict = backend.compile(self._traced_logits, [stack], reads=graph.variables(self._operations))
        self.logits = Charged(f"validation {cut}", predict)
        """From a stack of batches."""

    @property
    def uses_xla(self) -> bool:
        return self._train.compiled.uses_xla

    def reset(self, settings: OptimizerSettings) -> None:
        """Start afresh from the model's present weights."""
        for variable, fresh in zip(self._optimizer.variables, self._fresh, strict=True):
            variable.assign(zeros(variable.shape, variable.dtype) if fresh is None else fresh)
        self._inner.layer_decay.assign(settings.layer_decay)
        self._inner.kernel_decay.assign(settings.weight_decay)
        write(self._averages, read(self._averaged))
        write(self._sums, [zeros(total.shape) for total in self._sums])
        self._ema, self._updates = settings.ema, 0

    def state(self) -> list[np.ndarray]:
        return [np.array(self._updates), *read([*self._optimizer.variables, *self._averages])]

    def load_state(self, state: list[np.ndarray]) -> None:
        self._updates = int(state[0])
        write([*self._optimizer.variables, *self._averages], state[1:])

    def begin_epoch(
        self, targets: np.ndarray, batches: Sequence[Sequence[np.ndarray]], rates: np.ndarray
    ) -> np.ndarray:
        """The rows of the table for all of an epoch's batches, each of which is given as its parts."""
        self._totals.assign(ops.zeros((2,), self._totals.dtype))
        updates = self._updates + 1 + np.arange(len(batches))
        self._updates += len(batches)
        # A short memory at first, or the average would stay near the untrained weights.
        decays = np.minimum(self._ema, updates / (updates + 9))
        sizes = [sum(map(len, parts)) for parts in batches]
        parts = np.array([len(part) for parts in batches for part in parts])
        shares = np.repeat(parts, parts) / np.repeat(sizes, sizes)
        own, taught = np.hsplit(targets, [TARGET_COLUMNS])
        columns = [own, np.repeat(rates, sizes), np.repeat(decays, sizes), shares, taught]
        return np.column_stack(columns).astype(np.float32)

    def prepare(self, row: Shape, training: Iterable[Shape], validation: Iterable[Shape]) -> None:
        """Compile for stacks of these shapes side by side. A GPU would otherwise wait for one after the other."""
        for shape in dict.fromkeys(training):
            self._train.prepare(Spec((*shape, *row), self._dtype), Spec((*shape, self._table.shape[-1]), "float32"))
        for shape in dict.fromkeys(validation):
            self.logits.prepare(Spec((*shape, *row), self._dtype))

    def train(self, inputs: Tensor, table: Tensor, *, ends_batch: bool = True) -> Tensor | None:
        """An update for each batch in the stack. If the step accumulates, the stack holds one part of a batch.

        With `train.skip_learned`, it gives the probability that each image's label lacked.
        """
        misses = self._train(inputs, table)
        if self._sums and ends_batch:
            self._apply_sums(table)
        return misses

    def totals(self) -> tuple[float, float]:
        """The losses and the hits of the epoch's images so far, summed. This waits for the device."""
        loss, hits = read([self._totals])[0].tolist()
        return loss, hits

    def _forward(self, inputs: Tensor, *, training: bool) -> Tensor:
        if inputs.dtype == "uint8":
            inputs = ops.cast(inputs, "float32")
        own, fixed = graph.as_built(training=training, frozen_statistics=self._frozen_statistics), graph.as_built()

        def call(operation: graph.Operation, *arguments: object, **keywords: object) -> Tensor:
            return (fixed if operation in self._fixed else own)(operation, *arguments, **keywords)

        return graph.run(self._operations, self._entry, inputs, call)

    def _each(self, function: Callable[..., Tensor], stacks: Sequence[Tensor], assigns: Sequence[Variable]) -> Tensor:
        if self._loops:
            return backend.scan(function, stacks, assigns)
        return function(*(ops.squeeze(stack, 0) for stack in stacks))[None]

    def _traced_logits(self, inputs: Tensor) -> Tensor:
        return self._each(partial(self._forward, training=False), [inputs], [])

    def _traced_train(self, inputs: Tensor, table: Tensor) -> Tensor | None:
        stacks = [
            inputs,
            distributions(table, self.classes),
            table[:, 0, RATE],
            table[:, 0, SHARE if self._sums else EMA],
            *([table[:, :, COLUMNS:]] if self._teaching else ()),
        ]
        results = self._each(self._learn, stacks, self._state)
        misses = None
        if self._tells_misses:
            results, misses = results[:, : -ops.shape(table)[1]], results[:, -ops.shape(table)[1] :]
        total = partial(ops.cast, dtype=self._totals.dtype)
        loss = ops.sum(total(results[:, 0])) * total(ops.shape(table)[1])
        self._totals.assign_add(ops.stack([loss, ops.sum(total(results[:, 1:] == table[:, :, 0]))]))
        return misses

    def _learn(self, inputs: Tensor, targets: Tensor, rate: Tensor, factor: Tensor, taught: Tensor = None) -> Tensor:
        """The batch's loss, each image's predicted class, and any misses. `factor` is its share, or else the decay."""

        def objective() -> tuple[Tensor, tuple[Tensor, Tensor]]:
            logits = self._forward(inputs, training=True)
            whole = loss = ops.mean(self._loss(targets, logits))
            if teaching := self._teaching:
                whole = with_teacher(loss, taught_distributions(taught, self.classes), logits, teaching)
            return whole * scale if self.scales_loss else whole, (loss, logits)

        scale = self._optimizer.scale_loss(1.0)
        gradients, (loss, logits) = backend.gradients(objective, self._trained, self._others)
        if not self._sums:
            self._apply(gradients, rate, factor)
        for total, gradient in zip(self._sums, gradients, strict=False):
            if gradient is not None:
                total.assign(total + factor * gradient)
        results = [loss[None], ops.cast(ops.argmax(logits, axis=1), "float32")]
        if self._tells_misses:
            results.append(ops.sum(ops.relu(targets / ops.sum(targets, 1, keepdims=True) - ops.softmax(logits)), 1))
        return ops.concatenate(results)

    def _apply(self, gradients: Sequence[Tensor], rate: Tensor, ema: Tensor) -> None:
        self._inner.learning_rate = rate
        backend.apply(self._optimizer, gradients, self._trained)
        for average, weight in zip(self._averages, self._averaged, strict=True):
            average.assign(ema * average + (1 - ema) * weight)

    def _traced_apply_sums(self, table: Tensor) -> None:
        self._apply([ops.convert_to_tensor(total) for total in self._sums], table[0, 0, RATE], table[0, 0, EMA])
        write(self._sums, [ops.zeros(total.shape) for total in self._sums])

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Inside, the model holds the moving average of its weights, if one is kept."""
        live = [ops.convert_to_tensor(weight.value) for weight in self._averaged]
        write(self._averaged, [average.value for average in self._averages])
        try:
            yield
        finally:
            write(self._averaged, live)
