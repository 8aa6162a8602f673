"""The compiled training and validation steps for one shape of model. Trials of that shape take turns with them."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
from keras import ops

from trainer.backend import Spec, backend
from trainer.backend.base import Tensor, Variable
from trainer.config import OptimizerSettings
from trainer.models import graph
from trainer.models.network import Classifier, read, write
from trainer.optimizers import build_optimizer

SCALAR = Spec((), "float32")


class Step:
    def __init__(
        self, classifier: Classifier, cut: int, optimizer: OptimizerSettings, frozen_statistics: bool, xla: bool
    ) -> None:
        self._operations = classifier.above(cut)
        self._entry, inputs = classifier.entry(cut)
        self._frozen_statistics = frozen_statistics
        network = classifier.network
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
        self._averages = [keras.Variable("zeros", shape=weight.shape, trainable=False) for weight in self._averaged]

        model_state = [*self._trained, *self._others]
        self._update = backend.compile(
            self._traced_update,
            [inputs, Spec((None, classifier.classes), "float32"), SCALAR, SCALAR],
            [*model_state, *self._optimizer.variables, *self._averages],
            xla=xla,
        )
        self._predict = backend.compile(lambda x: self._forward(x, training=False), [inputs], model_state)

    def reset(self, settings: OptimizerSettings) -> None:
        """Start afresh from the model's present weights."""
        for variable, fresh in zip(self._optimizer.variables, self._fresh, strict=True):
            variable.assign(ops.zeros(variable.shape, variable.dtype) if fresh is None else fresh)
        self._inner.layer_decay.assign(settings.layer_decay)
        self._inner.kernel_decay.assign(settings.weight_decay)
        write(self._averages, read(self._averaged))
        self._ema, self._updates = settings.ema, 0

    def state(self) -> list[np.ndarray]:
        return [np.array(self._updates), *read([*self._optimizer.variables, *self._averages])]

    def load_state(self, state: list[np.ndarray]) -> None:
        self._updates = int(state[0])
        write([*self._optimizer.variables, *self._averages], state[1:])

    def _forward(self, inputs: Tensor, *, training: bool) -> Tensor:
        if inputs.dtype == "uint8":
            inputs = ops.cast(inputs, "float32")
        call = graph.as_built(training=training, frozen_statistics=self._frozen_statistics)
        return graph.run(self._operations, self._entry, inputs, call)

    def _traced_update(self, inputs: Tensor, targets: Tensor, rate: Tensor, ema: Tensor) -> tuple[Tensor, Tensor]:
        def objective() -> tuple[Tensor, tuple[Tensor, Tensor]]:
            logits = self._forward(inputs, training=True)
            loss = ops.mean(ops.categorical_crossentropy(targets, logits, from_logits=True))
            return loss * scale, (loss, ops.argmax(logits, axis=1))

        scale = self._optimizer.scale_loss(1.0)
        self._inner.learning_rate = rate
        gradients, results = backend.gradients(objective, self._trained, self._others)
        backend.apply(self._optimizer, gradients, self._trained)
        for average, weight in zip(self._averages, self._averaged, strict=True):
            average.assign(ema * average + (1 - ema) * weight)
        return results

    def update(self, inputs: np.ndarray, targets: np.ndarray, rate: float) -> tuple[float, np.ndarray]:
        """One optimiser update. Returns the batch's loss and predicted classes."""
        self._updates += 1
        # A short memory at first, or the average would stay near the untrained weights.
        ema = min(self._ema, self._updates / (self._updates + 9))
        loss, predicted = self._update(inputs, targets, np.float32(rate), np.float32(ema))
        return float(loss), np.asarray(predicted)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(self._predict(inputs))

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Inside, the model holds the moving average of its weights, if one is kept."""
        live: list[Variable] = read(self._averaged)
        write(self._averaged, read(self._averages))
        try:
            yield
        finally:
            write(self._averaged, live)
