"""The ONNX file that a sweep under a limit delivers, and what a model of given settings would cost as one."""

from pathlib import Path
from typing import Any

import numpy as np

from trainer.config.settings import Settings
from trainer.deploy.latency import measured
from trainer.deploy.onnx_int8 import with_int8_weights
from trainer.deploy.rounding import FLOAT_SHARE
from trainer.export.conversion import write, write_and_check
from trainer.export.joining import whole_model
from trainer.export.keras_file import calibrated
from trainer.export.model_files import CONVERSIONS, Member, StoredModel
from trainer.inputs.views import evaluation_view
from trainer.models.network import Classifier, Network
from trainer.progress import Progress

FLOAT_SHARES = (0.25, 0.1, FLOAT_SHARE, 0.01)
"""What room a limit leaves goes to kernels in float."""
SPARE_BYTES = 8192
"""Two files of one shape differ a little in their names."""


def _shrink(file: Path, most_bytes: float) -> str:
    """As far as the limit needs, if that can be done. Returns the type of its weights."""
    if len(content := file.read_bytes()) <= most_bytes:
        return "float32"
    for share in FLOAT_SHARES:
        if len(smaller := with_int8_weights(content, share * len(content))) <= most_bytes:
            break
    file.write_bytes(smaller)
    return "int8"


def measure_shape(settings: Settings, classes: int, folder: Path, most_bytes: float) -> dict[str, float]:
    networks = [Network(member.backbone, "float32", member.seed, None) for member in settings.members]
    model, random = whole_model(Classifier(networks, settings.built_head, classes), settings), np.random.default_rng(0)
    for weight in model.weights:
        # The converter would drop a layer of zeros, and store equal ones once.
        if weight.dtype == "float32" and not np.ptp(values := weight.numpy()):
            weight.assign(values + random.uniform(0.01, 0.02, values.shape).astype(np.float32))
    member = Member(folder / CONVERSIONS["onnx"], evaluation_view(settings), 1, None)
    write(calibrated(model, temperature=2), "onnx", member.file, member.view.size)
    _shrink(member.file, most_bytes - SPARE_BYTES)
    return measured(member)


def deliver(model: StoredModel, most_bytes: float, progress: Progress) -> dict[str, Any]:
    """Writes the file beside the Keras file."""
    member = model.members[0]
    write_and_check(member, len(model.classes), ["onnx"], progress)
    member = member._replace(file=member.file.with_name(CONVERSIONS["onnx"]))
    return {"file": member.file.name, "weights": _shrink(member.file, most_bytes), **measured(member)}
