"""`inspect`: what is in the data, and what is wrong with it."""

from argparse import Namespace

from rich.console import Console

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of, take_target_as_data
from sweeps.cli.display import Display
from sweeps.search.plan import Plan


def inspect(arguments: Namespace) -> int:
    from sweeps.cli.inspect_view import print_long
    from sweeps.run.preparation import own_folder, read_and_keep_splits
    from trainer.data.inspection import contact_sheet, inspect_dataset, list_files

    take_target_as_data(arguments)
    config = Plan(composer_of(arguments), multirun=True).config
    with Display() as display:
        dataset = read_and_keep_splits(config, display)
    sheet = own_folder(config, "inspect") / f"{dataset.fingerprint}.jpg"
    contact_sheet(dataset, config.cache.open()).save(sheet, quality=85)

    def show(console: Console) -> None:
        print_long(dataset, console)
        console.print(f"Contact sheet: {sheet}")

    answer(
        arguments, lambda: inspect_dataset(dataset) | {"files": list_files(dataset), "contact_sheet": str(sheet)}, show
    )
    return 0
