"""The settings that the commands take on the command line."""

from argparse import Namespace

from sweeps.config.composer import Composer
from sweeps.config.config_files import ConfigFiles
from sweeps.config.overrides import read_overrides
from sweeps.config.settings import Places
from trainer.errors import InputError


def composer_of(arguments: Namespace) -> Composer:
    files = ConfigFiles(arguments.config_dir, arguments.config_name)
    composer = Composer(files, read_overrides(arguments.overrides, files.groups))
    if arguments.start is None:
        return composer
    from sweeps.store.starting import starting_from

    return starting_from(composer, arguments.start)


def take_target_as_data(arguments: Namespace) -> None:
    for word in arguments.targets:  # Beside data.path, it is the rest of a path that lacks its quotes.
        is_named = any(typed.lstrip("+").startswith("data.path=") for typed in arguments.overrides)
        arguments.overrides.append(word if is_named else f"data.path={word}")


def restricted_composer(arguments: Namespace, *also: str) -> Composer:
    return restricted(composer_of(arguments), arguments.command, *also)


def restricted(composer: Composer, command: str, *also: str) -> Composer:
    """Refuses what would be ignored: all but the places, and the keys that start with one of `also`."""
    for key in composer.overrides.dimensions:
        raise InputError(f"{command} takes one value for {key}.")
    for key in composer.overrides.pins:
        if key.partition(".")[0] not in Places.model_fields and not key.startswith(also):
            if key == "data.path" and command in ("predict", "explain"):
                raise InputError(
                    f"{command} takes its images without data.path, as in: python -m trainer {command} photos/"
                )
            raise InputError(f"A model keeps the settings that it was trained with, so {key} cannot be set here.")
    return composer
