"""Stock Keras under KerasTuner's grid search."""

from statistics import median
from typing import Any

import keras
import keras_tuner

from peers.curve import Curve
from peers.keras_recipe import Data, Referee, build_model, conclude, fit
from peers.task import Outcome, Point, Task


class Classifiers(keras_tuner.HyperModel):
    def __init__(self, task: Task, data: Data) -> None:
        super().__init__()
        self._task, self._data = task, data
        self.curves: dict[Point, Curve] = {}

    def point(self, hp: keras_tuner.HyperParameters) -> Point:
        return Point(**{name: hp.Choice(name, values) for name, values in self._task.space.items()})

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return build_model(self._task, self.point(hp))

    def fit(self, hp: keras_tuner.HyperParameters, model: keras.Model, **arguments: Any) -> keras.callbacks.History:
        referee = Referee(self._task, self._is_below_median)
        history = fit(model, self._data, self._task, self.point(hp), [referee, *arguments["callbacks"]])
        self.curves[self.point(hp)] = referee.curve
        return history

    def _is_below_median(self, curve: Curve) -> bool:
        """The grid search has no pruner, so it gets the rule that Optuna's median pruner follows."""
        task, complete = self._task, [other for other in self.curves.values() if not other.pruned]
        if not task.prunes or curve.epochs < task.prune_after or len(complete) < task.trials_before_pruning:
            return False
        rivals = [other.accuracies[curve.epochs - 1] for other in complete if other.epochs >= curve.epochs]
        return bool(rivals) and max(curve.accuracies) < median(rivals)


def search(task: Task) -> Outcome:
    data = Data(task)
    classifiers = Classifiers(task, data)
    tuner = keras_tuner.GridSearch(classifiers, objective="val_accuracy", max_consecutive_failed_trials=1)
    tuner.search(verbose=0)
    point = classifiers.point(tuner.get_best_hyperparameters()[0])
    curves = classifiers.curves
    return conclude(tuner.get_best_models()[0], data, point, curves[point], list(curves.values()))
