"""Finds how much of a converted file survives int8."""

import importlib
import traceback
from pathlib import Path

import numpy as np

from trainer.deploy.rounding import FLOAT_SHARE
from trainer.export.model_files import Member, format_of
from trainer.export.runtimes import Converted
from trainer.progress import Progress

WEIGHTS_ONLY = "weights"
_FORMS = {"weights and activations": 0.0, "weights and later activations": 0.3}
"""With the share of the operations, from the input on, that stay in float. The first layers suffer most."""
_QUANTIZERS = {"onnx": "trainer.deploy.onnx_int8", "litert": "trainer.backend.litert_int8"}
MOST_MOVED = 0.02
"""The mean share of an image's probability that goes to other classes. It tells more than a few changed labels do."""
LEAST_SHRINKING = 3


def quantize(member: Member, target: Path, calibration: np.ndarray, held_out: np.ndarray, progress: Progress) -> str:
    """Returns what is in int8. Without images to calibrate on, that is the weights alone."""
    quantizer, content = importlib.import_module(_QUANTIZERS[format_of(member.file)]), member.file.read_bytes()
    safest = quantizer.with_int8_weights(content, FLOAT_SHARE * len(content))
    forms = _FORMS if len(calibration) else {}
    expected = Converted(member).outputs(held_out)[0] if forms else np.empty(0)
    for done, (form, first_share) in enumerate(forms.items()):
        progress(f"Quantising {member.file.name}", done, len(forms))
        try:
            whole = quantizer.with_int8_activations(content, calibration, first_share)
            target.write_bytes(quantizer.with_int8_weights(whole, FLOAT_SHARE * len(content)))
            found = Converted(member._replace(file=target)).outputs(held_out)[0]
        except Exception:  # The runtime has no int8 form of some layer. The weights alone need none.
            traceback.print_exc()
            continue
        is_small = target.stat().st_size <= max(len(content) / LEAST_SHRINKING, len(safest))
        if is_small and np.abs(found - expected).sum(1).mean() / 2 <= MOST_MOVED:
            return form
    target.write_bytes(safest)
    return WEIGHTS_ONLY
