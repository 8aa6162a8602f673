"""A backbone that stays in memory between trials, and the classifiers built on it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from trainer.backend import Spec
from trainer.backend.base import Tensor, Variable
from trainer.backend.charged import Charged
from trainer.config.heads import BuiltHead, PoolingHead
from trainer.config.sharing import FeatureSpec, pooled_blocks
from trainer.config.training import Precision
from trainer.models import graph, heads
from trainer.models.backbone import build_backbone
from trainer.models.costs import Costs, measure, measure_operations
from trainer.models.inference import PIXELS, RESIZED_PIXELS, compile_inference
from trainer.models.settings import BackboneSettings
from trainer.randomness import derived_seed
from trainer.timing import shared_work


def read(variables: Sequence[Variable]) -> list[np.ndarray]:
    return [np.array(variable.numpy()) for variable in variables]


def write(variables: Sequence[Variable], values: Sequence[np.ndarray | Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class Pooled(NamedTuple):
    model: keras.Model
    """From pixels to the pooled features."""
    operations: list[graph.Operation]
    """Those that are not the backbone's."""
    widths: list[int]


class Network:
    """A cut is a number of frozen blocks. Blocks below a trial's cut always hold their initial weights."""

    def __init__(
        self, settings: BackboneSettings, precision: Precision, seed: int, pixel_mean: tuple[float, float, float] | None
    ) -> None:
        keras.config.set_dtype_policy(precision)
        try:
            self.backbone = build_backbone(settings, seed=seed, pixel_mean=pixel_mean)
        finally:
            keras.config.set_dtype_policy("float32")
        self.precision = precision
        self.operations = self.backbone.model.operations[1:]
        names = [operation.name for operation in self.operations]
        self.starts = [0, *(names.index(name) + 1 for name in self.backbone.block_ends)]
        self.blocks = len(self.backbone.block_ends)
        self._initial: dict[int, list[np.ndarray]] = {}
        self._trained_from = self.blocks
        self.costs = lru_cache(maxsize=64)(self._costs)
        self.pooled = lru_cache(maxsize=None)(self._pooled)
        self._compiled = lru_cache(maxsize=4)(self._compile)

    def block(self, index: int) -> list[graph.Operation]:
        return self.operations[self.starts[index] : self.starts[index + 1]]

    def beyond(self, model: keras.Model) -> list[graph.Operation]:
        """What a model that is built on the backbone adds to it, in order."""
        own = set(self.operations)
        return [operation for operation in model.operations[1:] if operation not in own]

    def output_after(self, blocks: int, is_resized: bool = False) -> tuple[keras.KerasTensor, Spec]:
        if not blocks:
            return self.backbone.model.inputs[0], RESIZED_PIXELS if is_resized else PIXELS
        tensor = self.block(blocks - 1)[-1].output
        return tensor, Spec(tensor.shape, tensor.dtype)

    def _pooled(self, depths: int) -> Pooled:
        outputs = [self.output_after(blocks)[0] for blocks in pooled_blocks(depths, self.blocks)]
        features, widths = heads.average_pool(outputs, self.backbone.class_tokens)
        model = keras.Model(self.backbone.model.inputs[0], features)
        return Pooled(model, self.beyond(model), widths)

    def frozen(self, features: FeatureSpec, start: int = 0) -> Charged:
        """From the output of the first `start` blocks to the features. One trace serves every side."""
        return self._compiled(features._replace(side=None), start, bool(features.side and not start))

    def _compile(self, features: FeatureSpec, start: int, is_resized: bool) -> Charged:
        operations = self.operations[self.starts[start] : self.starts[features.blocks]]
        with shared_work():
            operations += self.pooled(features.depths).operations if features.pooled else []
            compiled = compile_inference(operations, *self.output_after(start, is_resized))
        return Charged(f"{self.backbone.model.name} {features}", compiled)

    def feature_bytes(self, features: FeatureSpec, side: int) -> int:
        """Of one image."""
        if features.pooled:
            return 4 * sum(self.pooled(features.depths).widths)
        _, spec = self.output_after(features.blocks, bool(features.side))
        values = self.costs(side)[self.starts[features.blocks] - 1].activations if features.blocks else 3 * side**2
        return values * np.dtype(spec.dtype).itemsize

    def _costs(self, resolution: int) -> list[Costs]:
        """Of each operation, in order."""
        return list(map(measure_operations(self.backbone.model, resolution).__getitem__, self.operations))

    def restore(self, cut: int) -> None:
        """Undo the last trial's training, before one that trains the blocks from `cut` on."""
        for index in range(self._trained_from, self.blocks):
            write(graph.variables(self.block(index)), self._initial[index])
        for index in set(range(cut, self.blocks)) - set(self._initial):
            self._initial[index] = read(graph.variables(self.block(index)))
        self._trained_from = cut


class Classifier:
    """A head on a network, as one flat model from pixels to logits. On several, it starts from their features."""

    def __init__(self, networks: Sequence[Network], head: BuiltHead, classes: int) -> None:
        self.networks, self.network, self.classes = networks, networks[0], classes
        body, self._pools = self.network.backbone.model, isinstance(head, PoolingHead)
        source, self._features = body.inputs[0], body.outputs[0]
        self.widths = [self._features.shape[-1] * getattr(head, "queries", 1)]
        """Of the parts of the pooled features, each of which comes from one layer."""
        self._pooling: list[graph.Operation] = []
        if isinstance(head, PoolingHead):
            pooled = [network.pooled(head.depths) for network in networks]
            self.widths = [width for own in pooled for width in own.widths]
            self._features, self._pooling = pooled[0].model.outputs[0], pooled[0].operations
        if len(networks) > 1:
            source = self._features = keras.Input((sum(self.widths),))
        self.model = keras.Model(source, heads.apply_head(head, self._features, classes), name="classifier")
        self.head = self.network.beyond(self.model)
        self.standardiser: Any = self.model.get_layer(heads.STANDARDISER) if head.standardise else None
        self.costs = lru_cache(maxsize=64)(self._costs)

    def _costs(self, *sides: int) -> Costs:
        """With each backbone at its side."""
        if not self._pools:
            return measure(self.model, *sides)
        dense = [layer for layer in self.head if isinstance(layer, layers.Dense)]
        parts = [cost for network, side in zip(self.networks, sides, strict=True) for cost in network.costs(side)]
        parts += [Costs(layer.count_params(), math.prod(layer.kernel.shape), layer.units) for layer in dense]
        return Costs(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))

    def above(self, cut: int) -> list[graph.Operation]:
        return [*self.network.operations[self.network.starts[cut] :], *self.head]

    def weights(self, cut: int) -> list[Variable]:
        """All that training from `cut` on can change in the model."""
        return graph.weights(self.above(cut))

    def after(self, features: FeatureSpec) -> tuple[keras.KerasTensor, Spec, list[graph.Operation]]:
        """The tensor that the features stand for, the form in which they arrive, and all that runs on them."""
        if not features.pooled:
            return *self.network.output_after(features.blocks, bool(features.side)), self.above(features.blocks)
        rest = [operation for operation in self.head if operation not in self._pooling]
        return self._features, Spec(self._features.shape, "float32"), rest

    def reset(self, cut: int, seed: int, *, keep_head: bool = False) -> None:
        """Bring weights and random state to the start of a trial, whatever ran before."""
        for joined in self.networks[1:]:
            joined.restore(joined.blocks)
        self.network.restore(cut)
        for operation in self.above(cut):
            for index, state in enumerate(graph.random_states(operation)):
                state.assign([derived_seed(seed, operation.name, index), 0])
        for operation in self.head:
            if isinstance(operation, layers.Dense) and not keep_head:
                heads.initialise(operation, derived_seed(seed, operation.name))
