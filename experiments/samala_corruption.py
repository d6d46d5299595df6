"""Samala 2020, Figures 2, 4, 5, 6 and 9: four networks under flipped labels and shuffled pixels.

    python -m mammojax.run --config=experiments/samala_corruption.py --config.data.path=DATA

This is work for a GPU. Add --dry_run for the time on your machine, and --only='*I5c*' for a part.
samala_corruption.py:torchvision takes torchvision's AlexNet with new dense layers.
"""

from ml_collections import ConfigDict

from mammojax.config import grid
from mammojax.config.papers import (
    LABEL_NOISE,
    PIXEL_SHUFFLES,
    samala_alexnet,
    samala_config,
    samala_trial,
)


def get_config(variant: str = "") -> ConfigDict:
    config = samala_config()
    config.paper = "samala"
    config.seeds = 1  # the paper repeats only its freeze ladder
    config.train.epochs = 1500  # its AlexNet-C5 takes over 1,000 to memorise shuffled pixels
    networks = [
        samala_trial(samala_alexnet(variant), "C1"),
        samala_trial(samala_alexnet(variant), "C5"),
        samala_trial("googlenet", "C12"),
        samala_trial("googlenet", "I5c"),
    ]
    config.sweep = grid(networks, LABEL_NOISE + PIXEL_SHUFFLES)
    return config
