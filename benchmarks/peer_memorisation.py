"""`experiments/memorisation.py` in PyTorch, with its frozen stages cached by hand.

It has our views, halves, normalisation, schedule and scoring, and imports nothing of mammojax. It
writes no tables and computes no statistics.
"""

import argparse
import copy
import csv
import json
import math
import time
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import peers
from benchmarks.peer_study import BATCH, DEVICE, VIEWS, Colour, auc, deepen, load_views

SIZE, RATE, FEATURES = 64, 3e-3, 512
STAGES = 7  # through inception_4c, with the one that adds colour


def drawn(rois: Tensor) -> Tensor:
    """The bank's rows for one view of each ROI."""
    return rois * VIEWS + torch.randint(VIEWS, rois.shape, device=DEVICE)


@torch.no_grad()
def with_identity_norms(blocks: nn.Module, bank: Tensor, train: Tensor) -> nn.Module:
    """A copy with batch normalisation after each convolution, which changes nothing at first."""
    blocks = copy.deepcopy(blocks)
    layers = [m for m in blocks.modules() if isinstance(m, nn.Sequential) and len(m)]
    layers = [layer for layer in layers if isinstance(layer[0], nn.Conv2d)]
    norms = [nn.BatchNorm2d(layer[0].out_channels, momentum=None).to(DEVICE) for layer in layers]
    hooks = [
        layer[0].register_forward_hook(lambda _, __, y, norm=norm: (norm(y), y)[1])
        for layer, norm in zip(layers, norms, strict=True)
    ]
    for rows in drawn(train).split(BATCH) if layers else ():
        blocks(bank[rows])
    for layer, norm, hook in zip(layers, norms, hooks, strict=True):
        hook.remove()
        norm.weight.copy_((norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(norm.running_mean)
        norm.running_mean -= layer[0].bias
        layer[0].bias, norm.momentum = None, 0.1
        layer.insert(1, norm)
    return blocks


def train_replica(
    blocks: nn.Module, bank: Tensor, labels: Tensor, held_out: Tensor, epochs: int
) -> dict[str, float]:
    """The held-out AUC, and the seconds of one epoch and of all else."""
    start, train = time.perf_counter(), (~held_out).nonzero()[:, 0]
    pooling = [peers.average()] * (bank.ndim > 2)
    head = nn.Linear(FEATURES, 2, device=DEVICE)
    nn.init.normal_(head.weight, std=0.01)
    model = nn.Sequential(with_identity_norms(blocks, bank, train), *pooling, head).train()
    adam, steps = torch.optim.Adam(model.parameters(), RATE, fused=True), -(-len(train) // BATCH)

    def share(step: int) -> float:
        falling = (step - steps) / max(steps * (epochs - 1), 1)
        return (step + 1) / steps if step < steps else (1 + math.cos(math.pi * falling)) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(adam, share)
    last_wrong, training = torch.zeros_like(labels), time.perf_counter()
    for epoch in range(1, epochs + 1):
        order, margins = train[torch.randperm(len(train), device=DEVICE)], []
        batches = drawn(order).tensor_split(steps), labels[order].tensor_split(steps)
        for rows, wanted in zip(*batches, strict=True):
            logits = model(bank[rows])
            adam.zero_grad()
            nn.functional.cross_entropy(logits, wanted).backward()
            adam.step()
            schedule.step()
            margins.append(logits.detach().diff()[:, 0])
        last_wrong[order[(torch.cat(margins) >= 0) != labels[order]]] = epoch
        auc(labels[order], torch.cat(margins))
    training = time.perf_counter() - training

    model.eval()
    with torch.no_grad():
        rows = torch.arange(len(bank), device=DEVICE).view(-1, VIEWS)[:, :8].ravel()
        logits = torch.cat([model(bank[part]) for part in rows.split(4 * BATCH)])
    scores = logits.softmax(1)[:, 1].view(-1, 8)
    auc(labels[train], scores[train, 0])
    area = auc(labels[held_out], scores[held_out].mean(1))
    return {"auc": area, "epoch": training / epochs, "rest": time.perf_counter() - start - training}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the images")
    parser.add_argument("table", type=Path, help="a workdir's data.csv, for its halves")
    parser.add_argument("weights")
    parser.add_argument("--replicas", type=int, required=True, help="per depth")
    parser.add_argument("--epochs", type=int, required=True)
    options = parser.parse_args()

    rows = list(csv.DictReader(options.table.read_text().splitlines()))
    labels = torch.tensor([int(row["label"]) for row in rows], device=DEVICE)
    halves = torch.tensor([int(row["held_out_in"]) for row in rows], device=DEVICE)
    bank, level = load_views([options.data / row["image"] for row in rows], SIZE), 0
    stages = nn.Sequential(Colour(), *peers.googlenet(options.weights))[:STAGES]
    stages = stages.to(DEVICE, memory_format=torch.channels_last).eval()
    for cut in (STAGES - 2, STAGES - 1, STAGES):  # two blocks train, then one, then the head
        pooling = [peers.average()] * (cut == STAGES)
        bank, level = deepen(nn.Sequential(stages[level:cut], *pooling), bank).float(), cut
        replicas = [
            train_replica(stages[cut:], bank, labels, halves == replica % 2, options.epochs)
            for replica in range(options.replicas)
        ]
        # The first replica's times hold the choice of kernels, which a process makes once.
        mean = sum(replica["auc"] for replica in replicas) / len(replicas)
        print(json.dumps(replicas[-1] | {"auc": mean}), flush=True)


if __name__ == "__main__":
    main()
