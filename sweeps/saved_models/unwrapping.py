"""From a path to the model that it holds. Apart from `finding`, which takes long to import."""

from pathlib import Path

from trainer.export.model_files import MODEL_CARD

INCOMING = ".incoming-export"
"""Holds a new export beside the one that it replaces. From the moment it has its card, it is whole and counts."""


def unwrapped(path: Path) -> Path:
    """The model inside a sweep's folder or inside MLflow's format, or in an export that is on its way in."""
    if (path / INCOMING / MODEL_CARD).exists():
        return path / INCOMING
    if (path.parent / INCOMING / MODEL_CARD).exists() and (incoming := path.parent / INCOMING / path.name).exists():
        return incoming
    inner = [path / "model" / MODEL_CARD] if (path / "sweep.json").exists() else []
    inner += path.glob(f"data/*/{MODEL_CARD}") if (path / "MLmodel").exists() else []
    return inner[0].parent if inner else path
