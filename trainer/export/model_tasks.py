"""What a worker does with a saved model."""

from functools import lru_cache
from typing import Any

from trainer.deploy import latency, quantizing
from trainer.explain.explainer import Explainer
from trainer.explain.explanation import Attributed
from trainer.export.keras_file import save_classifier
from trainer.export.model_files import MODEL_FILE, Answer, read_model, write_card
from trainer.export.trial_model import card_of, restored
from trainer.models.network import Classifier, Network
from trainer.progress import Progress
from trainer.serving import Predictor
from trainer.worker.protocol import LimitedJob, ModelJob, QuantizingJob, ShapeJob, TrialModelJob

_predictor = lru_cache(maxsize=1)(Predictor)
_explainer = lru_cache(maxsize=1)(Explainer)


def load(job: ModelJob, progress: Progress) -> int:
    """Afresh, since the files may have been replaced. Returns how many images to send at once."""
    _predictor.cache_clear()
    return _predictor(job.model).batch_size


def answer(job: ModelJob, progress: Progress) -> Answer:
    return _predictor(job.model).answer(job.pixels)


def load_explainer(job: ModelJob, progress: Progress) -> None:
    _explainer.cache_clear()
    _explainer(job.model)


def explain(job: ModelJob, progress: Progress) -> list[Attributed]:
    return _explainer(job.model)(job.pixels, job.label)


def save_trial(job: TrialModelJob, progress: Progress) -> None:
    settings = job.settings
    networks = [Network(member.backbone, "float32", member.seed, None) for member in settings.members]
    classifier = Classifier(networks, settings.built_head, len(job.classes))
    model = restored(classifier, settings, job.weights, job.backbone_definition)
    save_classifier(model, job.temperature, job.model / MODEL_FILE)
    write_card(job.model, card_of(settings, job.classes, job.temperature) | {"trial": job.number})


def convert(job: ModelJob, progress: Progress) -> dict[str, float]:
    """Write the formats beside each member's Keras file. Returns each format's largest error in a probability."""
    from trainer.export.conversion import write_and_check

    model = read_model(job.model)
    errors = [write_and_check(member, len(model.classes), job.formats, progress) for member in model.members]
    return {name: max(found[name] for found in errors) for name in errors[0]}


def quantize(job: QuantizingJob, progress: Progress) -> str:
    calibration, held_out = job.pixels
    return quantizing.quantize(read_model(job.model).members[0], job.target, calibration, held_out, progress)


def measure(job: ModelJob, progress: Progress) -> dict[str, float]:
    return latency.measured(read_model(job.model).members[0])


def measure_shape(job: ShapeJob, progress: Progress) -> dict[str, float]:
    from trainer.deploy import measuring

    return measuring.measure_shape(job.settings, job.classes, job.model, job.most_bytes)


def deliver(job: LimitedJob, progress: Progress) -> dict[str, Any]:
    from trainer.deploy import measuring

    return measuring.deliver(read_model(job.model), job.most_bytes, progress)
