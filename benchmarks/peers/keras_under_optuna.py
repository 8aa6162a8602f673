"""Stock Keras, once per trial, under Optuna."""

from functools import partial

import keras

from peers.curve import Curve
from peers.keras_recipe import Data, Referee, build_model, conclude, fit
from peers.optuna_grid import ShouldPrune, run_grid
from peers.task import Outcome, Point, Task


def _train(data: Data, task: Task, point: Point, should_prune: ShouldPrune) -> tuple[Curve, keras.Model]:
    keras.utils.clear_session()
    model, referee = build_model(task, point), Referee(task, should_prune)
    fit(model, data, task, point, [referee])
    return referee.curve, model


def search(task: Task) -> Outcome:
    data = Data(task)
    best, curves = run_grid(task, partial(_train, data))
    return conclude(best.model, data, best.point, best.curve, curves)
