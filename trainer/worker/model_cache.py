"""What a worker keeps warm between trials: a built network, its compiled steps and the data on the device."""

import gc
import math
from functools import lru_cache

import numpy as np

from trainer.backend import backend
from trainer.config import sharing
from trainer.config.settings import Settings
from trainer.config.sharing import Partition
from trainer.config.training import LOSSES, Precision
from trainer.data.images.pixels import open_pixels
from trainer.inputs.chunks import in_batches
from trainer.inputs.residency import DeviceCache
from trainer.inputs.views import evaluation_view
from trainer.models.network import Classifier, Network
from trainer.models.registry import Triple
from trainer.progress import Progress
from trainer.timing import Charges, charge, shared_work
from trainer.training.step import Step
from trainer.worker.device import choose_precision
from trainer.worker.memory import MemoryTrimmer
from trainer.worker.protocol import Job

KEPT_STEPS, KEPT_CLASSIFIERS = 6, 2
KEPT_NETWORKS, KEPT_PARAMETERS = 6, 200e6
STEPS_THAT_REPAY_XLA = 3000
"""Compiling and a step's launches both grow with the layers that train, so one number serves all networks."""


def training_mean(job: Job, progress: Progress) -> tuple[float, float, float]:
    pixels = open_pixels(job.dataset, "train", evaluation_view(job.settings), job.cache, progress)
    batches = in_batches(np.arange(len(pixels)), 16)
    total = np.zeros(3, np.uint64)
    for done, batch in enumerate(batches, 1):
        total += pixels.take(batch).reshape(-1, 3).sum(0, dtype=np.uint64)
        progress("Averaging the pixels", done, len(batches))
    # Whole numbers, so that most resolutions agree on the mean and share one network.
    red, green, blue = np.round(np.divide(total, len(pixels) * job.settings.resolution**2)).tolist()
    return red, green, blue


def wants_xla(settings: Settings, images: int) -> bool:
    """By the plan and never by the clock, since XLA rounds in its own way."""
    if settings.train.xla != "auto":
        return settings.train.xla
    steps = settings.train.epochs * math.ceil(images / settings.input.images_at_once)
    return bool(backend.gpu) and steps >= STEPS_THAT_REPAY_XLA


class ModelCache:
    """Holds one model's networks, so that memory does not grow with the number of backbones in a sweep.

    Only for solved heads does it keep a few more: building one would take longer than the trial.
    """

    def __init__(self) -> None:
        self._networks: dict[tuple, tuple[Network, Charges]] = {}
        """The one that was used longest ago comes first."""
        self._classifier = lru_cache(maxsize=KEPT_CLASSIFIERS)(Classifier)
        self._steps: dict[tuple, tuple[Step, Charges]] = {}
        self.data = DeviceCache()
        self.trimmer = MemoryTrimmer()

    def classifier(self, job: Job, progress: Progress) -> Classifier:
        settings, members = job.settings, job.settings.members
        mean = training_mean(job, progress) if settings.backbone.weights == "random" else None
        keys = [(sharing.network(member), mean) for member in members]
        if not self._networks.keys() >= set(keys):
            self._make_room(keys, keeps_others=settings.solves or settings.freeze.head_start == "ridge")
        precision = choose_precision(settings)
        networks = tuple(self._network(key, own, precision, mean) for key, own in zip(keys, members, strict=True))
        with shared_work():
            return self._classifier(networks, settings.built_head, len(job.dataset.classes))

    def _network(self, key: tuple, member: Settings, precision: Precision, mean: Triple | None) -> Network:
        if not (kept := self._networks.pop(key, None)):
            with shared_work(f"build the network {member.backbone.name}") as charges:
                kept = Network(member.backbone, precision, member.seed, mean), charges
        self._networks[key] = network, charges = kept
        charge(charges)
        return network

    def step(
        self,
        classifier: Classifier,
        partition: Partition,
        settings: Settings,
        images: int,
        classes: tuple[str, ...] = (),
    ) -> Step:
        """A user's loss may ask for the names of the `classes`."""
        classes = () if settings.train.loss in LOSSES else classes
        xla = wants_xla(settings, images)
        key = classifier, partition.features.at_any_side, partition.trained_from, sharing.step(settings), xla, classes
        if not (kept := self._steps.pop(key, None)):
            if len(self._steps) == KEPT_STEPS:
                del self._steps[next(iter(self._steps))]
            with shared_work(f"build the step {partition.trained_from}") as charges:
                kept = Step(classifier, partition, settings, xla, classes), charges
        self._steps[key] = step, charges = kept
        charge(charges)
        step.reset(settings.optimizer)
        return step

    def _make_room(self, needed: list[tuple], *, keeps_others: bool) -> None:
        others, before = [key for key in self._networks if key not in needed], len(self._networks)

        def is_crowded() -> bool:
            parameters = sum(network.backbone.model.count_params() for network, _ in self._networks.values())
            return len({*others, *needed}) > KEPT_NETWORKS or parameters > KEPT_PARAMETERS

        while others and (not keeps_others or is_crowded()):
            del self._networks[others.pop(0)]
        if len(self._networks) < before:
            self._steps.clear()
            self._classifier.cache_clear()
            gc.collect()
