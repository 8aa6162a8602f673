"""timm under Ray Tune, on a Ray of its own that talks to nothing but this machine."""

import os
import tempfile
from pathlib import Path
from typing import Any

# Ray reads these as it is imported. Despite its name, the first keeps Ray to the loopback address on Linux too.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from peers.task import Outcome, Point, Task
from peers.timm_recipe import Classifier, conclude, epochs
from peers.torch_images import ImagesByResolution, read_for_search

WEIGHTS_FILE = "weights.pt"


def _start_ray(folder: Path) -> None:
    # Without a cluster file in the home folder, Ray asks the clouds' metadata services where it runs, even with
    # usage statistics off. So does its search for TPUs, if it finds any.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ["HOME"] = str(folder)
    ray.init(address="local", include_dashboard=False, num_gpus=0, resources={"TPU": 0}, _temp_dir=str(folder))


def _trainable(config: dict[str, Any], task: Task, images: ImagesByResolution, threads: int) -> None:
    torch.set_num_threads(threads)
    point = Point(**config)
    model = Classifier(task, point)
    for curve in epochs(model, task, point, *images[point.resolution]):
        best_accuracy, best_merit = curve.rank
        metrics = {"val_accuracy": curve.accuracies[-1], "best_accuracy": best_accuracy, "best_loss": -best_merit}
        if not curve.is_at_best:
            tune.report(metrics)
            continue
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder, WEIGHTS_FILE))
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def _tune(task: Task, images: ImagesByResolution, folder: Path) -> list[tune.Result]:
    # Ray's way is one core to a trial, side by side. Cores are shared out only where there are more than trials.
    threads = max(1, int(ray.cluster_resources()["CPU"]) // len(task.grid))
    trainable = tune.with_parameters(_trainable, task=task, images=images, threads=threads)
    asha = ASHAScheduler(max_t=task.epochs, grace_period=min(task.prune_after, task.epochs))
    results = tune.Tuner(
        tune.with_resources(trainable, {"cpu": threads}),
        param_space={name: tune.grid_search(values) for name, values in task.space.items()},
        tune_config=tune.TuneConfig(
            metric="val_accuracy", mode="max", scheduler=asha if task.prunes else None, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            storage_path=str(folder), verbose=0, checkpoint_config=tune.CheckpointConfig(num_to_keep=1)
        ),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return list(results)


def search(task: Task) -> Outcome:
    images = read_for_search(task)
    with tempfile.TemporaryDirectory() as folder:
        _start_ray(Path(folder))
        try:
            results = _tune(task, images, Path(folder, "results"))
        finally:
            ray.shutdown()
        best = max(results, key=lambda result: (result.metrics["best_accuracy"], -result.metrics["best_loss"]))
        point = Point(**best.config)
        model = Classifier(task, point)
        model.load_state_dict(torch.load(Path(best.checkpoint.path, WEIGHTS_FILE)))
    trial_epochs = [result.metrics["training_iteration"] for result in results]
    return conclude(model, task, point, best.metrics["best_accuracy"], trial_epochs, images[point.resolution])
