"""A warm worker: `python -m trainer.worker` serves jobs from its standard input until that closes.

Requests are pickled `(task, job)`. Each is answered by any number of `progress` and `epoch` events and then one of
`done`, `refused` or `crashed`. An `epoch` event waits for a reply that says whether to go on.
"""

import os
import pickle
import sys
import time
import traceback
from typing import Any, BinaryIO

from trainer.errors import InputError
from trainer.startup import load_keras

SECONDS_BETWEEN_PROGRESS = 0.2


class Line:
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._last_progress = 0.0

    def receive(self) -> Any:
        return pickle.load(self._incoming)

    def send(self, *message: object) -> None:
        pickle.dump(message, self._outgoing)
        self._outgoing.flush()

    def progress(self, label: str, done: int, total: int) -> None:
        if not done or time.monotonic() - self._last_progress > SECONDS_BETWEEN_PROGRESS:
            self._last_progress = time.monotonic()
            self.send("progress", label, done, total)

    def report(self, epoch: int, metrics: dict[str, float]) -> Any:
        self.send("epoch", epoch, metrics)
        return self.receive()


def serve(line: Line) -> None:
    load_keras()
    from trainer.export import export
    from trainer.loop import train
    from trainer.workshop import Workshop

    workshop = Workshop()
    while True:
        task, job = line.receive()
        try:
            if task == "train":
                line.send("done", train(job, workshop, line.report, line.progress))
            else:
                line.send("done", export(job, workshop, line.progress))
        except InputError as error:
            line.send("refused", str(error))


def main() -> None:
    # Whatever a library prints must not land among the messages.
    line = Line(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    try:
        serve(line)
    except (EOFError, BrokenPipeError):
        pass
    except InputError as error:
        line.send("refused", str(error))
    except Exception as error:
        traceback.print_exc()
        summary = next((text for text in str(error).splitlines() if text.strip()), "")
        line.send("crashed", f"{type(error).__name__}: {summary}")
    sys.stderr.flush()
    os._exit(0)  # Unloading TensorFlow takes a second and saves nothing.


if __name__ == "__main__":
    main()
