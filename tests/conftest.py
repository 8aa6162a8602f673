import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from trainer.startup import configure_framework

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="true",
    AWS_EC2_METADATA_DISABLED="true",
    TF_CPP_MIN_LOG_LEVEL="3",
)
os.environ.pop("MLFLOW_TRACKING_URI", None)
configure_framework()

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    """Three classes of noisy, tinted stripes, which a tiny network learns in a few epochs but not at once."""
    folder, random = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    for index, name in enumerate(["NA", "[bold]é猫", "=1+1"]):
        (folder / name).mkdir()
        for number in range(30):
            pixels = random.normal(120, 45, (40, 48, 3)) + random.normal(0, 25, (5, 6, 3)).repeat(8, 0).repeat(8, 1)
            pixels[:: index + 2, :, index] += 60
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder
