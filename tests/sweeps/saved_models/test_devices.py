"""Any kept trial, int8, a delivery under limits, and a deployment without this package."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sweeps.saved_models.exporting.quantizing import Quantizer
from tests.tiny import TINY
from trainer.data.images.decode import PixelSpec, read_pixels

WIDE = TINY.replace(":tiny", ":wide")
MANUAL = Path(__file__).parents[3] / "docs/devices.md"
LOADED = """
import sys
from sweeps.cli.main import main
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("process", file=sys.stderr))
main(sys.argv[1:])
print(*{"tensorflow", "keras", "hydra", "pydantic", "optuna", "scipy"} & {*sys.modules}, end="", file=sys.stderr)
"""


@pytest.fixture(scope="module")
def exported(desk, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    return folder, desk.json("export", "plain", "--quantize=int8", "--allow-loss=100", f"--to={folder}")


def test_an_int8_file_is_scored_in_its_runtime_beside_the_float_one(desk, winner, exported):
    folder, result = exported
    found = result["quantized"]["model.onnx"]
    assert found["float32"]["accuracy"] == pytest.approx(winner["metrics"]["val_accuracy"])
    assert found["int8"]["size"] == (folder / "model.onnx").stat().st_size / 1e6 and found["int8"]["latency"] > 0
    scored = desk.json(
        "evaluate",
        f"data.path={desk._data}",
        "data.test_fraction=0.3",
        "--split=validation",
        f"--model={folder}/model.onnx",
    )
    assert (scored["accuracy"], scored["images"]) == (found["int8"]["accuracy"], found["images"])


def test_a_file_that_loses_more_than_a_point_is_not_delivered(desk, model, tmp_path, monkeypatch):
    def scored(self, file):
        accuracy, unfamiliar = in_int8 if file.stem == "int8" else (0.875, 0)
        return {"accuracy": accuracy, "unfamiliar": unfamiliar, "size": 1, "latency": 1}

    monkeypatch.setattr(Quantizer, "_scored", scored)
    in_int8 = 0.875, 0.3
    assert "30% of the validation images" in desk.refusal("export", "plain", "--quantize=int8", "--familiar")
    in_int8 = 0.85, 0
    refusal = desk.refusal("export", "plain", "--quantize=int8", f"--to={tmp_path}")
    assert "loses 2.5 points" in refusal and "--allow-loss 3" in refusal and not [*tmp_path.iterdir()]
    assert "Add --format onnx" in desk.refusal("export", "plain", "--quantize=int8", "--format=savedmodel")
    assert "Add --quantize" in desk.refusal("export", "plain", "--allow-loss=2")


def test_predict_with_an_onnx_file_starts_no_worker_and_loads_no_framework(desk, exported, stripes):
    words = "predict", str(stripes / "NA/0.png"), f"--model={exported[0]}/model.onnx", "--json"
    ended = subprocess.run([sys.executable, "-c", LOADED, *words], capture_output=True, text=True, check=True)
    assert json.loads(ended.stdout)[0]["label"] and "process" not in ended.stderr and ended.stderr.endswith("\n")


@pytest.mark.parametrize("rule", [("stretch", 1), ("crop", 0.8), ("pad", 1)])
def test_the_manuals_deployment_has_our_pixels_and_labels(desk, exported, stripes, tmp_path, monkeypatch, rule):
    shutil.copytree(exported[0], tmp_path / "deploy")
    card = json.loads((file := tmp_path / "deploy/model.json").read_bytes())
    card["input"] |= {"resize": rule[0], "crop_fraction": rule[1]}
    file.write_text(json.dumps(card))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["label.py"])
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1], script := {})
    turned, photos = Image.Exif(), []
    turned[274] = 6
    for name, size in {"a.jpg": (1003, 701), "b.png": (470, 950), "c.jpg": (60, 45), "d.webp": (500, 500)}.items():
        Image.open(stripes / "NA/1.png").resize(size).save(name, exif=turned)
        assert np.array_equal(script["pixels"](name), read_pixels(Path(name), PixelSpec(**card["input"])))
        photos.append(name)
    photos += map(str, sorted(stripes.glob("*/2.png")))
    ours = desk.json("predict", *photos, "--model=deploy/model.onnx")
    assert [row["label"] for row in ours] == [*map(script["label"], photos)]


@pytest.mark.slow
def test_a_trial_that_did_not_win_is_used_like_the_winner(desk, stripes, tmp_path):
    shutil.copytree(stripes, data := tmp_path / "data")
    result = desk.sweep(
        "several", "optimizer.lr=0.02,0.01,0.005", "sweep.confirm=0", "train.precision=float32", f"data.path={data}"
    )
    second, third = (trial for trial in result["trials"] if trial["number"] != result["best"]["number"])
    scored = desk.json("evaluate", "--split=validation", f"--model=several:{second['number']}")
    assert scored["loss"] == pytest.approx(second["metrics"]["val_loss"], abs=1e-4) and scored["familiar"]
    assert desk.json("export", f"several:{second['number']}")["location"].endswith(f"several-{second['number']}")

    shutil.rmtree(data)
    weights = desk.folder / f"runs/sweeps/several/weights/{third['number']}.npz"
    words = "predict", stripes / "NA", f"--model=several:{third['number']}"
    aside = weights.rename(tmp_path / "aside")
    assert f"--from several:{third['number']}" in desk.refusal(*words)
    aside.rename(weights)
    assert len(desk.json(*words)) == 30


@pytest.mark.slow
def test_under_a_limit_the_delivered_file_keeps_it_and_is_the_one_that_is_tested(desk, tmp_path):
    limits = "sweep.max_model_mb=0.4", "sweep.max_latency_ms=10000"
    result = desk.json(*desk.sweep_words("limited", *limits, factory=WIDE))
    best, file = result["best"], Path(result["best"]["model"])
    assert file.name == "model.onnx" and result["delivered"]["weights"] == "int8"
    assert best["model_bytes"] == file.stat().st_size <= 0.4e6 < Path(best["keras_model"]).stat().st_size
    assert best["metrics"]["size"] == pytest.approx(best["model_bytes"] / 1e6, abs=0.005)
    tested = desk.json("evaluate", "--split=test", f"--model={file}")
    assert tested["loss"] == pytest.approx(best["test"]["loss"], abs=1e-5)
    desk.run("export", "limited", "--format=onnx,litert", f"--to={tmp_path}")
    assert (tmp_path / "model.onnx").read_bytes() == file.read_bytes() and "model.tflite has" in desk.err
