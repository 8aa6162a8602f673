"""python -m peers NAME TASK.json OUTCOME.json"""

import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType

from peers import PEERS, Peer
from peers.task import Task

# These get imported wherever they are installed. A peer is not to pay for what only its neighbours need.
UNUSED = {
    "keras": ("torch", "jax", "scipy", "sklearn", "pandas", "matplotlib", "tensorboard"),
    "torch": ("tensorflow", "keras", "jax"),
}


def import_alone(peer: Peer) -> ModuleType:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.modules.update(dict.fromkeys(UNUSED[peer.framework]))  # type: ignore[arg-type]
    try:
        return importlib.import_module(peer.module)
    finally:
        for name in UNUSED[peer.framework]:
            del sys.modules[name]


def main(name: str, task_file: str, outcome_file: str) -> None:
    task = Task(**json.loads(Path(task_file).read_text()))
    outcome = import_alone(PEERS[name]).search(task)
    Path(outcome_file).write_text(json.dumps(vars(outcome)))


if __name__ == "__main__":
    main(*sys.argv[1:])
