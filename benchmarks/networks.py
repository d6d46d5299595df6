"""Images per second of each network, forward and training, beside PyTorch's.

    python -m benchmarks.networks [NAME ...] [--size 64 80 128] [--batch 32] [--precision bfloat16]

Ours are the product's own code paths: filling a bank through all frozen stages, and training steps
at C0 from pixels. Weights are random, dense layers are replaced, and both sides share the process
and its allocator settings. Beside training, the forward pass is timed at the largest size only.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import product

import jax
import numpy as np
import torch

from benchmarks import peers
from benchmarks.measure import in_turn, machine, restart_with_allocator_settings
from mammojax import default_config
from mammojax.allocator import release_freed_memory, reused_memory
from mammojax.config.keys import assign
from mammojax.config.trials import expand_trials
from mammojax.data.views import VIEWS, view_maps
from mammojax.models.architectures import ARCHITECTURES
from mammojax.study.estimates import peak_flops
from mammojax.study.execution import prepare_group
from mammojax.study.groups import Group, group_jobs
from mammojax.study.jobs import resolve_jobs
from mammojax.terminal import console
from mammojax.training.batches import Batch, stack_batches, training_batches
from mammojax.training.compilations import kept_compilations
from mammojax.training.feature_cache import FeatureCache
from mammojax.training.features import Bank, deepen
from mammojax.training.loop import start_state
from mammojax.training.stack import compiled, run_steps, stack
from mammojax.training.step import initial_state, train_step

ON_GPU = jax.default_backend() == "gpu"
STEPS = 10 if ON_GPU else 1
# One member of each family that a hub's name reaches, beside the shipped ResNets and DINOv2.
FAMILIES = (
    "timm/convnext_tiny.fb_in22k",
    "timm/efficientnet_b0.ra_in1k",
    "google/vit-base-patch16-224",
)
WORKS = ("forward", "training")
Side = Callable[[], object]


def group_of(settings: dict[str, object]) -> Group:
    config = default_config()
    assign(config, {"model.weights": "random", "model.dense": "replace", "seeds": 1} | settings)
    return group_jobs(resolve_jobs(expand_trials(config)))[0]


def share_of_peak(settings: dict[str, object], images_per_second: float, passes: int = 1) -> float:
    """Of the matrix-product peak, counting each layer as a direct convolution of three colours."""
    model = group_of(settings).job.model
    stages = model.stages if passes > 1 else model.stages[:-1]
    flops = 2 * passes * sum(model.outline.multiplications(stage.name) for stage in stages)
    return images_per_second * flops / peak_flops(model.dtype)


def our_forward(settings: dict[str, object], images: int) -> Side:
    job = group_of(settings).job
    rois = images // VIEWS
    bank = jax.device_put(Bank(job.rois.pixels[:rois], view_maps(job.rois.table["roi"][:rois])))
    frozen = jax.device_put(job.frozen_weights())
    return lambda: deepen(bank, job.model, frozen, job.model.prefix).values.block_until_ready()


def our_training(settings: dict[str, object]) -> Side:
    group = group_of({"model.freeze": "C0", "split.kind": "holdout"} | settings)
    job, replica = group.job, group.replicas[0]
    setup = prepare_group(group, job.frozen_weights(), FeatureCache(0))
    state = stack(group.plan, [start_state(setup, replica)])
    state = initial_state(job.recipe, state, compiled(group.plan))
    first = Batch(*(np.repeat(field[:1], STEPS, axis=0) for field in training_batches(replica, 1)))

    def steps() -> None:
        nonlocal state
        batches = stack_batches([first], 1)
        state, _ = run_steps(train_step, job.recipe, group.plan, setup.training, state, batches)
        jax.block_until_ready(state)

    return steps


def torch_sides(name: str, size: int, options: argparse.Namespace, images: int) -> list[Side]:
    device = "cuda" if ON_GPU else "cpu"
    network = peers.network(name, size).to(device, memory_format=torch.channels_last)
    # Our bank ends before the head, so dense heads stay out of the forward pass here too.
    trunk = network[0] if name.startswith(("alexnet", "vgg")) else network
    adam = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    x = torch.randn(max(images, options.batch), 3, size, size, device=device)
    x = x.contiguous(memory_format=torch.channels_last)
    labels = torch.arange(options.batch, device=device) % 2
    cast = torch.autocast(device, torch.bfloat16, enabled=options.precision == "bfloat16")
    if options.compile:
        trunk, network = torch.compile(trunk), torch.compile(network)

    def forward() -> float:
        trunk.eval()
        with torch.inference_mode(), cast:
            return sum(trunk(part).sum() for part in x[:images].split(320 if ON_GPU else 15)).item()

    def training() -> float:
        network.train()
        for _ in range(STEPS):
            with cast:
                loss = torch.nn.functional.cross_entropy(network(x[: options.batch]), labels)
            adam.zero_grad()
            loss.backward()
            adam.step()
        return loss.item()

    return [forward, training]


def row(name: str, size: int, options: argparse.Namespace) -> Iterator[str]:
    images = 4000 if ON_GPU else VIEWS * max(2, 2**20 // (VIEWS * size**2))
    settings = {"model.name": name, "data.size": size}
    settings |= {"train.batch_size": options.batch, "train.precision": options.precision}
    peer = dict(zip(WORKS, torch_sides(name, size, options, images), strict=True))
    yield f"{name}, {size} px"
    for work in options.only:
        if work == "forward" and size != max(options.size) and "training" in options.only:
            yield from [""] * 4
            continue
        count, passes = (images, 1) if work == "forward" else (STEPS * options.batch, 3)
        ours = our_forward(settings, images) if work == "forward" else our_training(settings)
        we, they = in_turn({"ours": ours, "peer": peer[work]}, options.repeats).values()
        share = share_of_peak(settings, count / we, passes)
        yield from (f"{count / we:.1f}", f"{share:.0%}", f"{count / they:.1f}", f"{they / we:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*ARCHITECTURES, *FAMILIES])
    parser.add_argument("--size", type=int, nargs="+", default=[64, 80, 128])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--repeats", type=int, default=3, help="at most; long turns get fewer")
    parser.add_argument("--compile", action="store_true", help="give the peer torch.compile")
    parser.add_argument("--only", choices=WORKS, nargs=1, default=WORKS)
    options = parser.parse_args()
    console.quiet = True
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # float32 means float32 on both sides
    print(f"{machine()}\nBatch {options.batch}, {options.precision}; images/s")
    header = "".join(f" {work.capitalize()} | Of peak | PyTorch | Ratio |" for work in options.only)
    print(f"| Network |{header}\n" + "|---" * (1 + 4 * len(options.only)) + "|")
    for name, size in product(options.names, options.size):
        print(f"| {' | '.join(row(name, size, options))} |", flush=True)
        release_freed_memory()


if __name__ == "__main__":
    restart_with_allocator_settings("benchmarks.networks")
    with reused_memory(), kept_compilations():
        main()
