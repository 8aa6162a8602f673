"""A machine with a simulated clock, whose trials score by what they are made of."""

import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sweeps.budget.estimate import Estimator
from sweeps.budget.speed import Speed, pass_seconds, trained_seconds
from tests.simulation import SimulatedWorker
from trainer.config.freezing import final_cut
from trainer.inputs.sampling import sample_places, sampled
from trainer.models.profiles import profile

STRENGTHS = {"efficientnetv2_b0": 1, "dinov2_s": 1, "convnext_tiny": 0.5, "dinov2_b": 0.5}
"""Any other backbone adds nothing."""


class Machine:
    """Its speeds are unknown to the planner, but for the rates that trials report."""

    def __init__(self, worker, slowness, workers=1, **slower):
        self.worker, self.now, self.workers, self._truth = worker, 0, workers, None
        factors = {name: slowness * times for name, times in slower.items()}
        self._speed = Speed(frozen=slowness, trained=slowness, frozen_by_backbone=factors, trained_by_backbone=factors)
        self.strengths, self.homes = dict(STRENGTHS), set()
        self.teaching = 1
        """The factor on a student's errors."""

    def error(self, settings):
        strength = sum(self.strengths.get(own.backbone.name, 0) * math.sqrt(own.side / 224) for own in settings.members)
        tuned = math.log1p(settings.train.epochs) * (settings.freeze.depth < 1)
        harm = 1.02 if settings.augment.flip_vertical else 1
        flattery = 0.1 if settings.train.sample else 1
        return flattery * harm * (self.teaching if settings.train.teacher else 1) * 0.4 / (1 + strength + tuned)

    def _rates(self, settings):
        for member in settings.members:
            frozen, trained = self._speed.factors(member.backbone.name)
            blocks = profile(member.backbone, member.side)
            cut = final_cut(member.freeze, len(blocks))
            if cut < len(blocks):
                passing = pass_seconds(member, blocks[:cut], True) * member.augment.changes_pixels
                return {"images_per_second": 1 / trained / (passing + trained_seconds(blocks[cut:], 32))}
            if (member.backbone, member.side) not in self._seen:
                self._seen.add((member.backbone, member.side))
                return {"images_per_second": 1e4, "frozen_images_per_second": 1 / frozen / pass_seconds(member, blocks)}
        return {"images_per_second": 1e4}

    def train(self, worker, job, report, progress):
        settings, dataset = job.settings, job.dataset.fold(job.fold)
        if self._truth is None:
            self._truth, self._seen = Estimator(dataset.counts, len(dataset.classes), self._speed, 2**40), set()
        self.homes.add(id(worker))
        more, error = self._rates(settings), self.error(settings)
        epoch = self._truth.trial(settings, commit=True).seconds / settings.epochs / self.workers
        if settings.solves:
            images = sum(sampled(dataset, settings).counts[split] for split in ("train", "validation"))
            more |= {"loo_accuracy": 1 - error, "loo_loss": error, "loo_images": images}
        more |= {"val_accuracy": 1 - error, "val_loss": error}

        def tick(number, metrics):
            self.now += epoch
            return report(number, metrics | more)

        as_run = settings.model_copy(update={"train": settings.train.model_copy(update={"epochs": settings.epochs})})
        outcome = self._train(worker, replace(job, settings=as_run), tick, progress)
        predictions = worker._predictions(sampled(dataset, settings), "validation", 1 - error)
        return replace(
            outcome,
            metrics=outcome.metrics | more,
            facts=outcome.facts | {"precision": "mixed_bfloat16", "left_out": "images"},
            predictions=replace(predictions, places=sample_places(dataset, settings, "validation")),
        )

    def export(self, worker, job, progress):
        self.now += self._truth.export_seconds(job.settings)
        return self._export(worker, job, progress)

    _train, _export = staticmethod(SimulatedWorker.train), staticmethod(SimulatedWorker.export)


@pytest.fixture
def machine(worker, monkeypatch):
    def build(slowness, **more):
        built = Machine(worker, slowness, **more)
        monkeypatch.setattr("trainer.models.weights.hub.weights_file", lambda backbone: None)
        monkeypatch.setattr("sweeps.budget.speed._cpu_has", lambda flag: True)
        monkeypatch.setattr("sweeps.budget.speed._backend", lambda: "tensorflow")
        monkeypatch.setattr("time.monotonic", lambda: built.now)
        monkeypatch.setattr(SimulatedWorker, "train", lambda *given: built.train(*given))
        monkeypatch.setattr(SimulatedWorker, "export", lambda *given: built.export(*given))
        worker.created = 0
        return built

    return build


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """Enough images for probes."""
    folder, random = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    for number in range(1200):
        (folder / str(number % 3)).mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8)).save(folder / f"{number % 3}/{number}.bmp")
    return folder
