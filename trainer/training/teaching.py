"""What the teacher of `train.teacher` says of each training image. Its features are shared work."""

from dataclasses import replace

import numpy as np

from trainer.data.listing import TRAIN
from trainer.export.model_files import softmax
from trainer.inputs.targets import Taught, taught_classes
from trainer.progress import Progress
from trainer.training.solving import solved
from trainer.worker.model_cache import ModelCache
from trainer.worker.protocol import Job


def taught(job: Job, models: ModelCache, progress: Progress) -> Taught:
    """The teacher is fitted on the training split alone, so the student's validation score stays fair."""
    own, temperature = replace(job, settings=job.settings.teacher_part), job.settings.train.teacher_temperature
    shape = job.dataset.counts[TRAIN], taught_classes(len(job.dataset.classes))
    found = Taught(np.empty(shape, np.int32), np.empty(shape, np.float32))
    with solved(own, models.classifier(own, progress), models, progress) as solution:
        for places, logits in solution.logits(TRAIN):
            likeliest = np.argsort(-logits, 1, kind="stable")[:, : shape[1]]
            found.classes[places] = likeliest
            found.shares[places] = np.take_along_axis(softmax(logits, temperature), likeliest, 1)
    return found
