"""Measure what int8 costs, whether a latency limit holds, and how soon `predict` answers with an ONNX file.

    python benchmarks/devices.py int8 DATA ... [--backbones NAME ...] [--resolution 128] [--work DIR]
    python benchmarks/devices.py limit DATA [--milliseconds 4] [--budget 120]

Each DATA has the folders train, validation and test.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

BACKBONES = ("efficientnetv2_b0", "mobilenetv3_large", "resnet18", "vit_s16")
ROUNDS = 5
TIMED_AFRESH = """
import os, statistics, sys, timeit
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
image = {"pixels": numpy.random.uniform(0, 255, (1, *session.get_inputs()[0].shape[1:])).astype("float32")}
print(1000 * statistics.median(timeit.repeat(lambda: session.run(None, image), number=1, repeat=200)))
"""


def command(work: Path, *words: object) -> Any:
    line = [sys.executable, "-m", "trainer", *map(str, words), "--json"]
    ended = subprocess.run(line, cwd=work, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    return json.loads(ended.stdout)


def int8(options: argparse.Namespace, work: Path) -> None:
    for data in options.data:
        for backbone in options.backbones:
            name, given = f"{data.name}-{backbone}", [f"data.path={data.absolute()}", "cache.dir=cache"]
            recipe = f"backbone={backbone}", "head=ridge", f"input.resolution={options.resolution}"
            accuracy = command(work, *recipe, *given, f"sweep.name={name}")["best"]["test"]["accuracy"]
            asked = "--format=onnx,litert", "--quantize=int8", "--allow-loss=100", "--overwrite"
            exported = command(work, "export", name, *asked, given[1])
            for file, found in exported["quantized"].items():
                tested = command(work, "evaluate", *given, f"--model={exported['location']}/{file}")["accuracy"]
                before, after = found["float32"], found["int8"]
                print(
                    f"{name:30}{file:14}test {accuracy:.3f} to {tested:.3f}, "
                    f"validation loses {found['lost']:4.1f} points, "
                    f"{before['size'] / after['size']:.1f} times smaller, "
                    f"{before['latency']:.1f} to {after['latency']:.1f} ms, int8 {found['in_int8']}",
                    flush=True,
                )


def limit(options: argparse.Namespace, work: Path) -> None:
    data = options.data[0].absolute()
    words = "sweep=auto", f"sweep.timeout={options.budget}", f"sweep.max_latency_ms={options.milliseconds}"
    started, result = time.perf_counter(), command(work, "-m", *words, f"data.path={data}", "cache.dir=cache")
    best = result["best"]
    print(f"In {time.perf_counter() - started:.0f} s, test accuracy {best['test']['accuracy']:.3f}: {best['params']}")
    again = [float(subprocess.check_output([sys.executable, "-c", TIMED_AFRESH, best["model"]])) for _ in range(ROUNDS)]
    print(
        f"Delivered at {result['delivered']['latency']:.2f} ms; in fresh processes {min(again):.2f} to {max(again):.2f}"
    )
    photo, seconds = next(data.glob("test/*/*")), []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        command(work, "predict", photo, f"--model={best['model']}")
        seconds.append(time.perf_counter() - started)
    print(f"predict on one photo: {median(seconds):.2f} s, at most {max(seconds):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", choices=["int8", "limit"])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--milliseconds", type=float, default=4)
    parser.add_argument("--budget", type=float, default=120, help="in seconds")
    parser.add_argument("--work", type=Path, help="a folder that keeps the sweeps and the exports")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"int8": int8, "limit": limit}[options.question](options, options.work or Path(scratch))
