"""Under a limit, the winner is delivered as an ONNX file, and the test split is scored with that file."""

import numpy as np

from sweeps.executors.base import Worker
from sweeps.run.gauge import Gauge
from sweeps.run.runner import Runner
from sweeps.saved_models.scoring import score_items
from sweeps.store.records import Trial
from trainer.data.listing import TEST, VALIDATION
from trainer.errors import InputError
from trainer.export.model_files import DELIVERED, read_model, write_card
from trainer.scoring.metrics import score
from trainer.scoring.predictions import Predictions
from trainer.worker.protocol import Job, MetricJob


def deliver(
    runner: Runner, gauge: Gauge, worker: Worker, best: Trial, job: Job, test: Predictions | None
) -> Predictions | None:
    """`job` has saved the Keras file, which gave `test`. Returns what the delivered file makes of those images."""
    sweep, dataset, progress = runner.config.sweep, job.dataset, runner.display.progress
    facts = gauge.deliver(job.folder)
    facts["latency"] = best.costs.get("latency", facts["latency"])  # That was timed while nothing else ran.
    if reason := sweep.exceeded({"size": facts["size"]}):
        raise InputError(f"The model of trial {best.number} is not delivered: {reason}. Its trials are kept.")
    facts["limits"] = sweep.model_dump(include={"max_latency_ms", "max_model_mb"})
    if facts["weights"] == "int8":
        split = TEST if test else VALIDATION
        labels, has_own, parts, logits = dataset.labels(split), test and test.own is not None, [], []
        with runner.pool.away():
            for batch in score_items(worker, read_model(job.folder / facts["file"]), dataset.items[split], progress):
                parts.append(Predictions.of(batch.logits, labels[batch.places]))
                logits += [batch.logits / job.temperature] if has_own else []
        found = Predictions.joined(parts)
        before = score(test)["accuracy"] if test else best.metrics["val_accuracy"]
        if test or not (job.settings.fits_on_validation or job.settings.train.sample or best.folds):
            facts["rounding"] = {"split": split, "float32": before, "int8": score(found)["accuracy"]}
        if has_own:
            asked = MetricJob(**vars(job), predictions=found, logits=np.concatenate(logits))
            found = runner.run(worker, "metrics", asked, progress)
        test = found if test else None
    write_card(job.folder, read_model(job.folder).card | {DELIVERED: facts})
    return test
