"""`ui`: MLflow's web interface on the sweeps' store."""

from argparse import Namespace
from contextlib import suppress

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of


def ui(arguments: Namespace) -> int:
    from sweeps.tracking.store import Store
    from sweeps.tracking.ui import serving, shared_view

    def announce(url: str, more: str = "", **others: str) -> None:
        where = url if url.startswith("http") else f"your provider's console to see the runs in {url}"
        answer(arguments, lambda: {"url": url, **others}, lambda console: console.print(f"Open {where}{more}"))

    store = Store(composer_of(arguments).places())
    if store.is_server:
        if view := shared_view(store):
            hint = 'Choose "Override saved view" there, and this browser keeps them.'
            announce(store.shown, f"\nWith the sweeps' columns: {view}\n{hint}", view_url=view)
        else:
            announce(store.shown)
        return 0
    with suppress(KeyboardInterrupt), serving(store, arguments.port) as (url, server):
        announce(url, "\nCtrl-C stops the server.")
        server.wait()
    return 130
