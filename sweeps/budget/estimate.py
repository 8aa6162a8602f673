"""How long trials will take and how much disk they need, from their size and this machine's measured speed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from sweeps.budget.speed import Speed, pass_seconds, trained_seconds
from sweeps.store.records import Trial
from trainer.cache.store import is_worth_keeping
from trainer.config import sharing
from trainer.config.freezing import stage_at
from trainer.config.inputs import AugmentSettings
from trainer.config.settings import Settings
from trainer.data.listing import TEST, TRAIN, VALIDATION
from trainer.inputs.sampling import FEWEST_OF_A_CLASS
from trainer.models.profiles import Block, profile, reading_beats_computing
from trainer.scoring.familiarity import TRAINING_IMAGES, VALIDATION_IMAGES

# Seconds on two cores of an AMD EPYC.
HEAD_PER_IMAGE_AND_CLASS, DECODE_PER_IMAGE = 3e-8, 1e-3
TRACE, TRACE_PER_TRAINED_BLOCK, TRACE_PER_FROZEN_BLOCK = 0.2, 0.15, 0.02
BUILD_PER_BLOCK, BUILD_PER_PARAMETER = 0.02, 2e-8
SOLVE, SOLVE_PER_FLOP = 0.2, 1e-11
START, EXPORT_PER_BLOCK, EXPORT_PER_PARAMETER = 3.5, 0.11, 3e-8
FEATURES_PER_DEPTH = 500
HOST_FACTORS, SECONDS_OF_DOUBT = (0.5, 8), 2


_profile = lru_cache(maxsize=256)(profile)


def model_blocks(settings: Settings) -> list[Block]:
    return [block for member in settings.members for block in _profile(member.backbone, member.side)]


def model_flops(settings: Settings) -> float:
    return sum(block.flops for block in model_blocks(settings))


def model_parameters(settings: Settings) -> float:
    return sum(block.parameters for block in model_blocks(settings))


class Cost(NamedTuple):
    seconds: float
    cache_bytes: float


class _Piece(NamedTuple):
    key: Hashable
    """None unless other trials can share it."""
    seconds: float
    cache_bytes: float = 0
    share: float = 1
    """How much of it the trial needs. A larger share holds a smaller one."""
    is_on_host: bool = False


@dataclass
class Estimator:
    """Work that an earlier trial has done is not counted again. No early stopping or pruning is assumed."""

    counts: Mapping[str, int]
    classes: int
    speed: Speed
    cache_budget: float
    """0 if nothing is shared."""
    _done: dict[Hashable, float] = field(default_factory=dict)
    _host_factor: float = 1

    def _share(self, settings: Settings) -> float:
        sample = max(settings.train.sample or self.counts[TRAIN], FEWEST_OF_A_CLASS[TRAIN] * self.classes)
        return min(sample / max(self.counts[TRAIN], 1), 1)

    def _pieces(self, settings: Settings) -> Iterator[_Piece]:
        if settings.train.teacher:
            yield from self._pieces(settings.teacher_part)
        if settings.blends:
            yield from self._pieces(settings.frozen_part)
            settings = settings.tuned_part
        if settings.freeze.head_epochs or settings.freeze.head_start != "none":
            yield from self._pieces(settings.for_head_start())
        for member in settings.members:
            seconds = sum(BUILD_PER_BLOCK + BUILD_PER_PARAMETER * block.parameters for block in model_blocks(member))
            yield _Piece(sharing.network(member), seconds, is_on_host=True)
            if settings.solves:
                yield from self._frozen(member.model_copy(update={"augment": AugmentSettings()}), 1)
            for epoch in range(1, 1 + (settings.views if settings.solves else settings.epochs)):
                yield from self._frozen(member, epoch)
        if settings.solves:
            yield self._solve(settings)
        else:
            yield from (piece for epoch in range(settings.epochs) for piece in self._trained(settings, epoch + 1))

    def _partition(self, settings: Settings, epoch: int) -> tuple[list[Block], sharing.Partition]:
        blocks = _profile(settings.backbone, settings.in_epoch(epoch).side)
        return blocks, sharing.partition(settings, stage_at(settings.freeze, len(blocks), epoch).cut, len(blocks))

    def _frozen(self, member: Settings, epoch: int) -> Iterator[_Piece]:
        """One backbone's features for an epoch, or for a view."""
        now, share, network = member.in_epoch(epoch), self._share(member), sharing.network(member)
        blocks, (features, _) = self._partition(member, epoch)
        frozen, pixel_bytes, images = blocks[: features.blocks], 3 * now.resolution**2, sum(self.counts.values())
        decoded = images * share
        key = sharing.pixels(now, VALIDATION), share
        yield _Piece(key, DECODE_PER_IMAGE * decoded, pixel_bytes * decoded, is_on_host=True)
        yield _Piece((network, features._replace(side=None)), TRACE_PER_FROZEN_BLOCK * len(frozen), is_on_host=True)
        size = 0 if not frozen else 4 * 2048 if features.pooled else 3 * frozen[-1].output
        pays = bool(frozen) and reading_beats_computing(size, frozen, pixel_bytes, on_gpu=self.speed.on_gpu)
        weighed = self.speed.weighed(frozen)
        for split in (TRAIN, VALIDATION):
            treated_as = TRAIN if member.fits_on_validation else split
            is_augmented, images = sharing.is_augmented(member, treated_as), self.counts[split]
            factor = self.speed.factors(member.backbone.name)[is_augmented and len(frozen) < len(blocks)]
            per_image = pass_seconds(now, weighed, is_augmented)
            total = size * images * share * sharing.feature_copies(member, split)
            is_kept = pays and is_worth_keeping(total, self.cache_budget)
            sample = None if features.pooled and not is_augmented else share  # Only those are reused image by image.
            if split == TRAIN and not is_kept:
                images = member.images_in_epoch(images, epoch)
            work = (network, features, split, sharing.features(now, treated_as, epoch), sample) if is_kept else None
            yield _Piece(work, factor * per_image * images, size * images * is_kept, share)

    def _trained(self, settings: Settings, epoch: int) -> Iterator[_Piece]:
        blocks, partition = self._partition(settings, epoch)
        trained, factor = blocks[partition.trained_from :], self.speed.factors(settings.backbone.name)[1]
        step = sharing.network(settings), partition.trained_from, sharing.step(settings)
        yield _Piece(step, TRACE + TRACE_PER_TRAINED_BLOCK * len(trained), is_on_host=True)
        per_image = trained_seconds(self.speed.weighed(trained), settings.input.batch_size)
        per_image += HEAD_PER_IMAGE_AND_CLASS * self.classes
        # A head alone is bound by the host, however fast the device.
        factor = factor if trained else max(min(factor, 2), 1)
        images = settings.images_in_epoch(self.counts[TRAIN], epoch) + self.counts[VALIDATION] / 3
        yield _Piece(None, factor * per_image * images, share=self._share(settings))

    def _solve(self, settings: Settings) -> _Piece:
        images = self.counts[TRAIN] + self.counts[VALIDATION] * settings.fits_on_validation
        rows = images * self._share(settings) * (1 + settings.views)
        features = FEATURES_PER_DEPTH * settings.depths * len(settings.members)
        rank = min(rows, features)
        flops = 2 * rows * features * rank + 10 * rank**3 + 14 * rows * rank * self.classes
        return _Piece(None, SOLVE + SOLVE_PER_FLOP * flops, is_on_host=True)

    def _still_needed(self, settings: Settings, done: dict[Hashable, float]) -> Iterator[tuple[_Piece, float]]:
        for piece in self._pieces(settings):
            before = done.get(piece.key, 0)
            yield piece, max(piece.share - before, 0)
            if piece.key:
                done[piece.key] = max(piece.share, before)

    def _cost(self, settings: Settings, done: dict[Hashable, float]) -> Cost:
        seconds = cache_bytes = 0.0
        for piece, share in self._still_needed(settings, done):
            seconds += share * piece.seconds * (self._host_factor if piece.is_on_host else 1)
            cache_bytes += share * piece.cache_bytes
        return Cost(seconds, cache_bytes)

    def trial(self, settings: Settings, *, commit: bool = False) -> Cost:
        return self._cost(settings, self._done if commit and self.cache_budget else dict(self._done))

    def again(self, settings: Settings) -> float:
        """The seconds of a further fold or seed, which draws other augmentations."""
        done = dict(self._done)
        if self.cache_budget:
            self._cost(settings, done)
        return self._cost(settings.model_copy(update={"seed": settings.seed + 1}), done).seconds

    def learn_from(self, trials: Sequence[Trial], keeps_work: bool) -> None:
        """The device's speed from their rates, the host's from what is left of their time, and the work they did."""
        self.speed = self.speed.updated(trials)
        found = expected = float(SECONDS_OF_DOUBT)
        for trial in (trial for trial in trials if trial.state == "complete"):
            needed = [*self._still_needed(trial.typed_settings(), self._done if self.cache_budget else {})]
            device, host = (
                sum(p.seconds * n for p, n in needed if p.is_on_host == on_host) for on_host in (False, True)
            )
            # The first trial also waits for its worker to start.
            if trial.number and not trial.folds and host > device / 2:
                found, expected = found + trial.seconds - device, expected + host
        self._host_factor = min(max(found / expected, HOST_FACTORS[0]), HOST_FACTORS[1])
        if not keeps_work:
            self._done.clear()

    def export_seconds(self, settings: Settings) -> float:
        saving = sum(EXPORT_PER_BLOCK + EXPORT_PER_PARAMETER * block.parameters for block in model_blocks(settings))
        speed = self.speed
        passes = (
            speed.factors(own.backbone.name)[0] * pass_seconds(own, speed.weighed(model_blocks(own), as_saved=True))
            for own in settings.members
        )
        return self._host_factor * saving + sum(passes) * (self.counts[TEST] + self._images_for_reference(settings))

    def _images_for_reference(self, settings: Settings) -> int:
        """Those whose features the trial did not leave."""
        training = min(self.counts[TRAIN], TRAINING_IMAGES)
        if part := sharing.pooled_part(settings):
            return training if part.augment.changes_pixels and not part.solves else 0
        return training + min(self.counts[VALIDATION], VALIDATION_IMAGES)
