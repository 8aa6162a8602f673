"""From `data.path` to files that can be read on this machine."""

from pathlib import Path

from trainer.cache import Cache
from trainer.data.files import list_folder
from trainer.data.listing import Source
from trainer.data.settings import DataSettings
from trainer.errors import InputError
from trainer.progress import Progress


def open_source(settings: DataSettings, cache: Cache, progress: Progress) -> Source:
    if settings.path is None:
        from trainer.data.synthetic import synthetic_cards

        return Source("synthetic cards", synthetic_cards(cache, progress), settings, cache, progress)
    path = Path(settings.path).expanduser().resolve()
    if not path.is_dir():
        raise InputError(f"data.path={settings.path} is not a folder.")
    return Source(str(path), list_folder(str(path), str(cache.root.resolve())), settings, cache, progress)
