"""Samala 2020 at a laptop's size: AlexNet's freeze depths, and the whole corruption study.

    python -m mammojax.run --config=experiments/samala_laptop.py --config.data.path=DATA

It has 64 px, two folds and three seeds, and torchvision's AlexNet with small new dense layers. The
time grows with the training ROIs: --config.data.train_fraction=0.25 trains on a quarter of them.
"""

from ml_collections import ConfigDict

from mammojax.config import grid
from mammojax.config.papers import (
    LABEL_NOISE,
    PIXEL_SHUFFLES,
    SAMALA_DEPTHS,
    samala_config,
    samala_trial,
)
from mammojax.models.layers import Classifier

# At the paper's width of 4,096, updating these two layers would take longer than all the rest.
_HEAD = {"model.head": Classifier(2, hidden=(512, 512), dropout=0.5)}


def get_config() -> ConfigDict:
    config = samala_config()
    config.paper = "samala"
    config.seeds = 3
    config.split.folds = 2
    config.data.size = 64
    config.eval.views = 2
    config.train.epochs = 1500
    alexnet = {d: samala_trial("alexnet_tv", d) | _HEAD for d in SAMALA_DEPTHS["alexnet_tv"]}
    googlenet = [samala_trial("googlenet", depth) for depth in ("C12", "I5c")]
    corrupted = [alexnet["C1"], alexnet["C5"], *googlenet]
    corruptions = LABEL_NOISE[1:] + PIXEL_SHUFFLES
    config.sweep = (*alexnet.values(), *googlenet, *grid(corrupted, corruptions))
    return config
