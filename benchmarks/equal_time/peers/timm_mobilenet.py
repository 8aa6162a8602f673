"""timm's MobileNetV3-Large, fine-tuned whole under a cosine schedule that ends with the time."""

import math
import time
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import timm
import torch
from peers.torch_images import augment, decode_all
from torch.nn import functional

from equal_time.peers import Answer, Assignment

SIDES = (224, 160, 128, 96)
LEAST_EPOCHS = 8
BATCH, RATE, WEIGHT_DECAY, SMOOTHING, WARM_UP = 32, 1e-3, 0.05, 0.1, 0.05
DISTORTION = SimpleNamespace(rotation=0.03, zoom=0.15, contrast=0.2)
VALIDATED_FROM = 0.7
"""The share of the schedule after which an epoch may be the best."""


class Tuner:
    def __init__(self, assignment: Assignment) -> None:
        torch.manual_seed(assignment.seed)
        overlay = {"file": assignment.weights}
        self.model = model = timm.create_model(
            "mobilenetv3_large_100.ra_in1k", True, pretrained_cfg_overlay=overlay, drop_rate=0.2
        )
        model.classifier = torch.nn.Linear(model.classifier.in_features, len(assignment.classes))
        model.to(memory_format=torch.channels_last)
        self._mean, self._std = (255 * torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        self._optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def _logits(self, batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))):
            return self.model(((batch - self._mean) / self._std).contiguous(memory_format=torch.channels_last)).float()

    def step(self, pixels: torch.Tensor, labels: torch.Tensor, rate: float, flips: bool) -> None:
        batch = augment(pixels.permute(0, 3, 1, 2).float(), DISTORTION)
        if flips:
            batch[::2] = batch[::2].flip(3)
        self.model.train()
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        functional.cross_entropy(self._logits(batch), labels, label_smoothing=SMOOTHING).backward()
        self._optimizer.step()

    @torch.inference_mode()
    def accuracy(self, pixels: torch.Tensor, labels: torch.Tensor) -> float:
        self.model.eval()
        logits = torch.cat([self._logits(batch.permute(0, 3, 1, 2).float()) for batch in pixels.split(BATCH)])
        return (logits.argmax(1) == labels).float().mean().item()


def solve(assignment: Assignment) -> Answer:
    classes = {name: label for label, name in enumerate(assignment.classes)}
    train, validation, test = map(assignment.files, ("train", "validation", "test"))

    def read(files: list, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.from_numpy(decode_all(files, side)), torch.tensor([classes[file.parent.name] for file in files])

    trial = Tuner(assignment)
    for side in SIDES:
        for _ in range(3):  # The first steps also set up the kernels.
            started = time.perf_counter()
            trial.step(*read(train[:BATCH], side), 0, False)
        per_image = (time.perf_counter() - started) / BATCH
        if LEAST_EPOCHS * per_image * len(train) <= assignment.left:
            break
    tuner, (pixels, labels), held_out, tested = (
        Tuner(assignment),
        *(read(own, side) for own in (train, validation, test)),
    )
    flips = bool((pixels[:BATCH, ..., 0] != pixels[:BATCH, ..., 2]).any())  # Photos may be mirrored, and drawings not.
    reserve = per_image / 3 * (len(validation) + len(test))
    total, best, done, epochs = assignment.left - reserve, (0.0, {}), 0.0, 0
    while done < 1:
        for batch in np.array_split(torch.randperm(len(labels)).numpy(), len(labels) // BATCH):
            if (done := 1 - (assignment.left - reserve) / total) >= 1:
                break
            rate = RATE * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            tuner.step(pixels[batch], labels[batch], rate, flips)
        epochs += 1
        if done >= VALIDATED_FROM and (accuracy := tuner.accuracy(*held_out)) >= best[0]:
            best = accuracy, deepcopy(tuner.model.state_dict())
    tuner.model.load_state_dict(best[1])
    return Answer(tuner.accuracy(*tested), len(test), f"{side} px, {epochs} epochs")
