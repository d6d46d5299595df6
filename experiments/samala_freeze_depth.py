"""Samala 2020, Figures 3, 7 and 8: 9 depths of AlexNet and 11 of GoogLeNet, 4 folds x 5 seeds.

    python -m mammojax.run --config=experiments/samala_freeze_depth.py --config.data.path=DATA

This is work for a GPU. Add --dry_run for the time on your machine, and
--only='GoogLeNet*' for a part. samala_freeze_depth.py:torchvision takes torchvision's AlexNet with
new dense layers.
"""

from ml_collections import ConfigDict

from mammojax.config.papers import SAMALA_DEPTHS, samala_alexnet, samala_config, samala_trial


def get_config(variant: str = "") -> ConfigDict:
    config = samala_config()
    config.paper = "samala"
    config.train.epochs = 400
    config.sweep = tuple(
        samala_trial(network, depth)
        for network in (samala_alexnet(variant), "googlenet")
        for depth in SAMALA_DEPTHS[network]
    )
    return config
