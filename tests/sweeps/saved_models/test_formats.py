"""`evaluate`, `predict` and `Predictor` run the file that is named."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from sweeps.saved_models.unwrapping import INCOMING
from tests.trainer.data.test_sources import bucket  # noqa: F401
from trainer.errors import InputError
from trainer.export.model_files import read_model
from trainer.serving import Predictor

RUNTIMES = {"model.onnx": "ONNX Runtime", "model.tflite": "LiteRT", "saved_model": "TensorFlow"}


def write_reddest(file, last="Softmax"):
    """Its classes are the colour channels, by their means."""
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["means"], axes=[1, 2], keepdims=0),
        helper.make_node(last, ["means"], ["output"]),
    ]
    shapes = {"image": [None, 32, 32, 3], "output": [None, 3]}
    image, output = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes[name]) for name in shapes)
    graph = helper.make_graph(nodes, "reddest", [image], [output])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), file)
    return file


@pytest.fixture
def other(model, tmp_path):
    """Beside a Keras file that says something else."""
    return write_reddest(shutil.copytree(model, tmp_path / "export") / "model.onnx")


def test_the_named_file_is_scored_and_not_the_keras_file_beside_it(desk, other, stripes):
    images = sorted(stripes.glob("*/*.png"))
    ours, classes = Predictor(other), read_model(other).classes
    assert ours.labels(np.eye(3)[:, None, None] * np.full((8, 8, 3), 200)) == list(classes)
    expected = ours.labels(images)
    assert expected != Predictor(other.parent).labels(images)
    assert [row["label"] for row in desk.json("predict", *images, "--model", other)] == expected
    assert "run by ONNX Runtime" in desk.err and "exported with --familiar" in desk.err
    result = desk.json("evaluate", stripes, "--model", other)
    assert (result["model"], result["runtime"]) == (str(other), "ONNX Runtime")
    assert result["accuracy"] == np.mean(
        [path.parent.name == name for path, name in zip(images, expected, strict=True)]
    )
    assert desk.json("evaluate", stripes, "--model", other.parent)["runtime"] == "Keras"
    assert "starts from a Keras file" in desk.refusal("export", other)


def test_an_onnx_file_needs_only_its_card_and_its_runtime(other, stripes):
    other.with_name("model.keras").unlink()
    code = "import sys; from trainer.serving import Predictor; Predictor(sys.argv[1]).labels(sys.argv[2]); "
    code += "print(sorted({'keras', 'tensorflow', 'jax'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code, other, stripes / "NA/0.png"], text=True) == "[]\n"


def test_a_missing_runtime_is_named(other, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"needs onnxruntime.*\[onnx\]"):
        Predictor(other)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.onnx", "is damaged"),
        ("small.tflite", "is damaged"),
        ("saved_model/saved_model.pb", "is damaged"),
        ("model.h5", "is no model"),
    ],
)
def test_a_file_that_cannot_run_is_refused(other, name, message):
    (file := other.parent / name).parent.mkdir(exist_ok=True)
    file.write_text("no model")
    with pytest.raises(InputError, match=message):
        Predictor(file)


def test_a_file_that_gives_no_probabilities_is_refused(other):
    with pytest.raises(InputError, match="gives no probabilities"):
        Predictor(write_reddest(other, "Identity"))


def test_a_whole_export_that_was_not_yet_moved_in_is_the_one_that_counts(desk, model, other, stripes):
    folder = other.parent
    expected = [desk.json("predict", stripes / "NA", "--model", name) for name in (model, other)]
    shutil.copytree(folder, folder.with_name("new")).rename(folder / INCOMING)
    other.unlink(), (folder / "model.keras").unlink()
    assert [desk.json("predict", stripes / "NA", "--model", name) for name in (folder, other)] == expected


@pytest.mark.slow
def test_each_format_scores_as_the_keras_file_without_it(desk, model, stripes, tmp_path, bucket):  # noqa: F811
    expected = desk.json("evaluate", stripes, "--model", model)
    desk.run("export", model, "--to=s3://data/all", "--format=savedmodel,onnx,litert")
    desk.run("export", model, "--to=s3://data/plain")
    bucket.delete_object(Bucket="data", Key="all/model.keras")
    for name, runtime in RUNTIMES.items():
        result = desk.json("evaluate", stripes, "--model", f"s3://data/all/{name}")
        assert (result["runtime"], result["accuracy"]) == (runtime, expected["accuracy"])
        assert result["loss"] == pytest.approx(expected["loss"], abs=1e-4)
        assert result["calibration"]["mean_confidence"] == pytest.approx(
            expected["calibration"]["mean_confidence"], abs=1e-4
        )
    assert "has no model.onnx" in desk.refusal("evaluate", stripes, "--model=s3://data/plain/model.onnx")
