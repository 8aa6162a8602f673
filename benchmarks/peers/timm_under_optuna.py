"""timm under Optuna."""

from copy import deepcopy
from functools import partial

from peers.curve import Curve
from peers.optuna_grid import ShouldPrune, run_grid
from peers.task import Outcome, Point, Task
from peers.timm_recipe import Classifier, conclude, epochs
from peers.torch_images import ImagesByResolution, read_for_search


def _train(images: ImagesByResolution, task: Task, point: Point, should_prune: ShouldPrune) -> tuple[Curve, Classifier]:
    model = Classifier(task, point)
    for curve in epochs(model, task, point, *images[point.resolution]):
        if curve.is_at_best:
            best_weights = deepcopy(model.state_dict())
        if should_prune(curve) and not curve.has_ended(task.epochs, task.patience):
            curve.pruned = True
            break
    model.load_state_dict(best_weights)
    return curve, model


def search(task: Task) -> Outcome:
    images = read_for_search(task)
    (point, curve, model), curves = run_grid(task, partial(_train, images))
    trial_epochs = [other.epochs for other in curves]
    return conclude(model, task, point, max(curve.accuracies), trial_epochs, images[point.resolution])
