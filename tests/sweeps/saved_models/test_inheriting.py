import shutil

import numpy as np
import pytest

from tests.tiny import TINY
from trainer.export.seen import Seen


def shown(desk, *words):
    return desk.json("--cfg=job", *words)


def test_the_backbone_and_the_form_of_the_head_follow_from_the_model(desk, model, tmp_path):
    desk.run("export", "plain", f"--to={tmp_path / 'export'}")
    for name in ("plain", "plain:0", model, model.parent, model / "model.keras", tmp_path / "export"):
        settings = shown(desk, f"backbone.weights={name}", "freeze=top")
        assert (settings["backbone"]["weights"], settings["backbone"]["factory"]) == (str(model / "model.keras"), TINY)
        assert (settings["head"]["depths"], settings["head"]["standardise"]) == (4, True)
    assert "not of resnet18" in desk.refusal("backbone.weights=plain", "backbone=resnet18")
    assert "has no trial 7" in desk.refusal("backbone.weights=plain:7")
    assert "a sweep in output.dir" in desk.refusal("backbone.weights=plane")
    elsewhere = f"backbone.weights={tmp_path / 'export'}", f"output.dir={tmp_path / 'runs'}"
    assert "Add its backbone.factory" in desk.refusal(*elsewhere)
    assert "no record of the images" in desk.refusal(*elsewhere, f"backbone.factory={TINY}")


def test_a_sweep_is_found_by_its_name_in_the_default_output_folder(desk, model, monkeypatch):
    monkeypatch.chdir(desk.folder)
    monkeypatch.setattr(desk, "places", [])
    assert shown(desk, "backbone.weights=plain")["backbone"]["weights"] == str(model / "model.keras")


@pytest.mark.slow
def test_a_sweep_goes_on_from_a_trial_with_other_classes_and_other_splits(desk, stripes, tmp_path):
    first = desk.sweep("elder", "optimizer.lr=0.02,0.01", "freeze=top", "sweep.confirm=0")
    loser, folder = 1 - first["best"]["number"], desk.folder / "runs/sweeps"
    shutil.copytree(stripes, data := tmp_path / "data")
    (data / "NA").rename(data / "new")
    words = "-m", f"backbone.weights=elder:{loser}", "input.resolution=32", "train.epochs=1", "sweep.name=heir"
    words += f"data.path={data}", "data.seed=5", "data.test_fraction=0.3"
    result = desk.json(*words)
    assert "from validation to train" in desk.err
    assert result["best"]["settings"]["backbone"]["weights"] == str(folder / f"elder/model-{loser}/model.keras")
    elder, heir = Seen.read(folder / "elder/model"), Seen.read(folder / "heir/model")
    assert len(heir.validation) >= result["data"]["counts"]["validation"] > 0
    assert len(np.union1d(heir.train, heir.validation)) == 90 - result["data"]["counts"]["test"] < 90
    assert np.isin(elder.train, heir.train).all()
    assert desk.json(*words)["best"]["run_id"] == result["best"]["run_id"]
    assert desk.json("reproduce", "heir")["matches"]
    tested = desk.json("evaluate", f"data.path={data}", "--model=heir", "--split=test")
    assert (tested["images"], tested["seen"]["train"]) == (result["data"]["counts"]["test"], 0)
