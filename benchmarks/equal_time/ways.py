"""Gets a model in one way within so many seconds, as a whole process with empty caches."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from comparison.process_tree import Usage
from comparison.release import check_out
from comparison.ways import BENCHMARKS, OURS, RELEASE, run_isolated

from equal_time.peers import Answer, Assignment
from sweeps.budget.candidates import BACKBONES, SMALL_BACKBONES
from trainer.models.registry import DEFAULT
from trainer.models.settings import BackboneSettings
from trainer.models.weights.hub import weights_file

OF_THE_RELEASE = (DEFAULT, "efficientnetv2_s", "resnet50")


class Peer(NamedTuple):
    module: str
    backbone: str | None
    """Whose weights it is given. Without any, it fetches its own."""


PEERS = {
    "autogluon": Peer("autogluon_medium", None),
    "timm": Peer("timm_search", DEFAULT),
    "dinov2": Peer("dinov2_logistic", "dinov2_s"),
}
LIMITED, MOBILENET = "limited", "mobilenet"
"""Ours under `LIMIT`, and its peer."""
LIMIT = "sweep.max_model_mb=6"
ALL_PEERS = PEERS | {MOBILENET: Peer("timm_mobilenet", "mobilenetv3_large")}
WAYS = (OURS, RELEASE, LIMITED, *ALL_PEERS)


def _auto(way: str, data: Path, budget: float, seed: int, work: Path) -> tuple[Usage, Answer]:
    for name in OF_THE_RELEASE if way == RELEASE else (*BACKBONES, *SMALL_BACKBONES):
        weights_file(BackboneSettings(name=name))  # so that no download is timed
    words = ["sweep=auto", f"sweep.timeout={budget}", f"seed={seed}", f"data.path={data}", "cache.dir=cache", "--json"]
    code = check_out(work) if way == RELEASE else BENCHMARKS.parent
    usage = run_isolated([sys.executable, "-m", "trainer", "-m", *words, *[LIMIT] * (way == LIMITED)], work, code)
    result = json.loads(usage.printed)
    best = result["best"]
    winner = json.dumps(best["params"] | {"model_bytes": best.get("model_bytes")})
    return usage, Answer(best["test"]["accuracy"], result["data"]["counts"]["test"], winner)


def run(way: str, data: Path, budget: float, seed: int, work: Path, peer_python: str) -> tuple[Usage, Answer]:
    if way not in ALL_PEERS:
        return _auto(way, data, budget, seed, work)
    peer = ALL_PEERS[way]
    weights = peer.backbone and weights_file(BackboneSettings(name=peer.backbone))
    assignment = json.dumps(vars(Assignment(str(data), str(weights), time.time() + budget, seed)))
    command = [peer_python, "-m", "equal_time.peers", peer.module, assignment]
    usage = run_isolated(command, work, BENCHMARKS, offline=bool(weights))
    return usage, Answer(*json.loads(usage.printed.splitlines()[-1]))
