"""Samala 2020 at a laptop's size: AlexNet's freeze depths, and the whole corruption study.

    python -m mammojax.run --config=experiments/samala_laptop.py --config.data.path=DATA

It has 64 px, two folds and three seeds, and torchvision's AlexNet with small new dense layers. The
time grows with the training ROIs: --config.data.train_fraction=0.25 trains on a quarter of them.
"""

import flax.linen as nn
from jax import Array
from ml_collections import ConfigDict

from mammojax.config import grid
from mammojax.config.papers import (
    LABEL_NOISE,
    PIXEL_SHUFFLES,
    SAMALA_DEPTHS,
    samala_config,
    samala_trial,
)


class SmallHead(nn.Module):
    """AlexNet's dense layers at an eighth of their width, where they no longer take most time."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for _ in range(2):
            x = nn.Dense(512, use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
            x = nn.Dropout(0.5, deterministic=not train)(x)
        return nn.Dense(2, kernel_init=nn.initializers.normal(0.01))(x)


def get_config() -> ConfigDict:
    config = samala_config()
    config.paper = "samala"
    config.seeds = 3
    config.split.folds = 2
    config.data.size = 64
    config.eval.views = 2
    config.train.epochs = 1500
    head = {"model.head": SmallHead()}
    alexnet = {d: samala_trial("alexnet_tv", d) | head for d in SAMALA_DEPTHS["alexnet_tv"]}
    googlenet = [samala_trial("googlenet", depth) for depth in ("C12", "I5c")]
    corrupted = [alexnet["C1"], alexnet["C5"], *googlenet]
    corruptions = LABEL_NOISE[1:] + PIXEL_SHUFFLES
    config.sweep = (*alexnet.values(), *googlenet, *grid(corrupted, corruptions))
    return config
