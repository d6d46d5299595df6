"""A GoogLeNet study in PyTorch, one run after another: the peer of `benchmarks.studies`.

It has our views, folds, epochs and evaluations, and imports nothing of mammojax.
"""

import argparse
import copy
import csv
import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from benchmarks import peers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH, VIEWS = 64, 10


def load_views(files: list[Path], size: int) -> Tensor:
    """[roi x view, 1, size, size]: 8 orientations and 2 crops of each stretched ROI."""
    rois = torch.from_numpy(np.stack([np.asarray(Image.open(f), np.float32) for f in files]))
    rois = nn.functional.interpolate(rois[:, None].to(DEVICE), size, mode="bilinear")
    low, high = rois.amin((2, 3), keepdim=True), rois.amax((2, 3), keepdim=True)
    rois = (rois - low) * (255 / (high - low))
    views = rois.new_empty(len(rois), VIEWS, 1, size, size)
    for view in range(8):
        views[:, view] = (rois.flip(3) if view >= 4 else rois).rot90(view % 4, (2, 3))
    for view in range(8, VIEWS):
        crops = torch.eye(2, 3).repeat(len(rois), 1, 1) * 7 / 8
        crops[..., 2] = (torch.rand(len(rois), 2) - 0.5) / 4
        grid = nn.functional.affine_grid(crops.to(DEVICE), rois.shape, align_corners=False)
        views[:, view] = nn.functional.grid_sample(rois, grid, align_corners=False)
    return views.flatten(0, 1)


def auc(labels: Tensor, scores: Tensor) -> float:
    ranks = scores.float().argsort().argsort() + 1
    positives = labels.sum().item()
    wins = ranks[labels == 1].sum().item() - positives * (positives + 1) / 2
    return wins / (positives * (len(labels) - positives))


class Colour(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(peers.BGR_MEAN)[:, None, None])

    def forward(self, grey: Tensor) -> Tensor:
        return (grey - self.mean).contiguous(memory_format=torch.channels_last)


def train_replica(
    frozen: nn.Module,
    model: nn.Module,
    adam: torch.optim.Optimizer,
    bank: Tensor,
    truth: Tensor,
    held_out: Tensor,
    noise: float,
    epochs: int,
    views: int,
) -> tuple[float, float]:
    """The held-out AUC, and the seconds of one epoch."""
    labels = truth ^ (torch.rand(len(truth), device=DEVICE) < noise)
    train, test = (~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]

    def logits(rows: Tensor) -> Tensor:
        # A full batch always, so that compiled code sees one shape.
        padded = rows if DEVICE == "cpu" else rows[torch.arange(BATCH, device=DEVICE) % len(rows)]
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            with torch.no_grad():
                x = frozen(bank[padded])
            return model(x)[: len(rows)].float().clone()

    start = time.perf_counter()
    model.train()
    for _ in range(epochs):
        order = train[torch.randperm(len(train), device=DEVICE)]
        rows = order * VIEWS + torch.randint(VIEWS, order.shape, device=DEVICE)
        margins = []
        for part, wanted in zip(rows.split(BATCH), labels[order].split(BATCH), strict=True):
            output = logits(part)
            adam.zero_grad()
            nn.functional.cross_entropy(output, wanted).backward()
            adam.step()
            margins.append(output.detach().diff()[:, 0])
        auc(labels[order], torch.cat(margins))
    epoch = (time.perf_counter() - start) / epochs

    model.eval()
    with torch.no_grad():
        rows = (test[:, None] * VIEWS + torch.arange(views, device=DEVICE)).ravel()
        size = 16 if DEVICE == "cpu" and bank.ndim > 2 else BATCH
        fitted, scores = (
            torch.cat([logits(part) for part in each.split(size)]).softmax(1)[:, 1]
            for each in (train * VIEWS, rows)
        )
    auc(labels[train], fitted)
    return auc(truth[test], scores.view(-1, views).mean(1)), epoch


@torch.no_grad()
def deepen(stages: nn.Module, bank: Tensor) -> Tensor:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        return torch.cat([stages(part) for part in bank.split(16 if DEVICE == "cpu" else 320)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the images")
    parser.add_argument("table", type=Path, help="a workdir's data.csv, for its folds")
    parser.add_argument("weights")
    parser.add_argument("--frozen", type=int, nargs="+", default=[10], help="stages, per depth")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0])
    parser.add_argument("--replicas", type=int, default=20, help="per depth and noise level")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--views", type=int, default=8, help="of each held-out ROI")
    parser.add_argument("--every", type=int, default=1, help="take so few ROIs, and scale times up")
    parser.add_argument("--cached", action="store_true", help="cache the frozen stages by hand")
    parser.add_argument("--compile", help="a mode of torch.compile")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True

    rows = list(csv.DictReader(options.table.read_text().splitlines()))[:: options.every]
    truth = torch.tensor([int(row["label"]) for row in rows], device=DEVICE)
    names = sorted({row["held_out_in"] for row in rows} - {""})
    folds = torch.tensor([[row["held_out_in"] == n for row in rows] for n in names], device=DEVICE)
    bank = load_views([options.data / row["image"] for row in rows], options.size)
    stages = nn.Sequential(Colour(), *peers.googlenet(options.weights))
    stages, level = stages.to(DEVICE, memory_format=torch.channels_last).eval(), 0
    for depth in options.frozen:
        if options.cached and depth:
            bank, level = deepen(stages[level : depth + 1], bank), depth + 1
        frozen, model = stages[level : depth + 1], copy.deepcopy(stages[depth + 1 :])
        pretrained = copy.deepcopy(model.state_dict())
        run = [frozen, model]
        if options.compile:
            torch.compiler.reset()
            run = [torch.compile(each, mode=options.compile, dynamic=False) for each in run]
        # The first calls choose kernels or compile: a cost of the process, not of each replica.
        few, warm = torch.arange(BATCH + 4, device=DEVICE), torch.optim.Adam(model.parameters())
        train_replica(*run, warm, bank, few % 2, few >= BATCH, 0.0, 1, options.views)
        aucs = []
        for noise in options.noise:
            for replica in range(options.replicas):
                start = time.perf_counter()
                model.load_state_dict(pretrained)
                nn.init.normal_(model[-1][-1].weight, std=0.01)
                adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
                held_out = folds[replica % len(folds)]
                score, epoch = train_replica(
                    *run, adam, bank, truth, held_out, noise, options.epochs, options.views
                )
                aucs += [score] * (noise == options.noise[0])
                rest = time.perf_counter() - start - options.epochs * epoch
        times = {"epoch": options.every * epoch, "rest": options.every * rest}
        print(json.dumps({"auc": float(np.mean(aucs))} | times), flush=True)


if __name__ == "__main__":
    main()
