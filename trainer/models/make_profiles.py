"""Measures the blocks of every built-in backbone, and writes `profiles.json`."""

import json

from trainer.models.network import Network
from trainer.models.profiles import FILE, PROFILED_RESOLUTION, Block
from trainer.models.registry import BACKBONES, SCALED
from trainer.models.settings import BackboneSettings


def measure_blocks(name: str) -> list[Block]:
    network = Network(BackboneSettings(name=name, weights="random"), "float32", 0, None)
    costs = network.costs(PROFILED_RESOLUTION)
    blocks = []
    for start, end in zip(network.starts, network.starts[1:], strict=False):
        own = costs[start:end]
        flops, activations = sum(cost.flops for cost in own), sum(cost.activations for cost in own)
        blocks.append(Block(flops, activations, sum(cost.parameters for cost in own), own[-1].activations))
    return blocks


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(measure_blocks(name))}" for name in BACKBONES if name != SCALED]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
