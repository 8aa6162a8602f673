"""A trial's validation scores, judged as the product judges them."""

from dataclasses import dataclass, field


@dataclass
class Curve:
    accuracies: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    pruned: bool = False

    def add(self, accuracy: float, loss: float) -> None:
        self.accuracies.append(accuracy)
        self.losses.append(loss)

    @property
    def epochs(self) -> int:
        return len(self.accuracies)

    @property
    def _ranks(self) -> list[tuple[float, float]]:
        return [(accuracy, -loss) for accuracy, loss in zip(self.accuracies, self.losses, strict=True)]

    @property
    def rank(self) -> tuple[float, float]:
        """More is better. The loss breaks a tie."""
        return max(self._ranks)

    @property
    def best_epoch(self) -> int:
        return self._ranks.index(self.rank) + 1

    @property
    def is_at_best(self) -> bool:
        return self.best_epoch == self.epochs

    def has_ended(self, most_epochs: int, patience: int) -> bool:
        last_improvement = max(self.best_epoch, self.losses.index(min(self.losses)) + 1)
        return self.epochs == most_epochs or self.epochs - last_improvement >= patience
