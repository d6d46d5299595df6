"""A strong classifier for your own ROIs, with nothing to tune.

python -m mammojax.run --config=configs/auto.py --config.data.path=DATA

The candidates are linear heads on frozen networks, at several sizes, grey scalings and stages. Each
fold averages the three that do best together on its own training patients. `auto.py:full` adds two
fine-tuned networks. docs/recipes.md has the results.
"""

import functools

import pandas as pd
from ml_collections import ConfigDict

from mammojax.config import default_config
from mammojax.config.settings import Inherited, Settings
from mammojax.config.trials import Point

_RESNET = ("ResNet-18", "resnet18", ("layer2", "layer3"))
_CONVNEXT = ("ConvNeXt", "timm/convnext_tiny.fb_in22k", ("stage2", "stage3"))
# Up to so many ROIs: the views of each, and each network with its input size.
_TIERS = {
    800: (4, [(_RESNET, 128), (_RESNET, 80), (_CONVNEXT, 96)]),
    5_000: (2, [(_RESNET, 128), (_RESNET, 80), (_CONVNEXT, 96)]),
    40_000: (1, [(_RESNET, 128), (_RESNET, 80)]),
    200_000: (1, [(_RESNET, 64)]),
}
_GREYS = {"depth": "grey as stored", "roi": "stretched"}
_FINE_TUNED = {
    "model.name": "resnet18",
    "model.tap": "layer3",
    "train.solve": False,
    "train.stop": "never",
    "train.schedule": "cosine",
    "train.batch_size": 32,
    "select.folds": None,  # they always join the ensemble
}


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "full"):
        raise ValueError(f"Unknown variant {variant!r}. The only one is `full`.")
    config = default_config()
    config.seeds = 1
    config.train.solve = True
    config.train.targets = ("descriptors",)
    config.sweep = functools.partial(candidates, full=bool(variant))
    config.ensemble = ("*",)
    config.select.folds = 3
    config.select.members = 3
    return config


def candidates(settings: Settings, table: pd.DataFrame, full: bool) -> list[Point]:
    """Fewer and smaller for a large set. A size or intensity that the user sets holds for all."""
    views, networks = next(tier for most, tier in _TIERS.items() if len(table) <= most)
    size, intensity = settings.data.size, settings.data.intensity
    greys = _GREYS if isinstance(intensity, Inherited) else {intensity: f"grey {intensity}"}
    if not isinstance(settings.model.name, Inherited) or settings.model.weights != "imagenet":
        raise ValueError("auto.py picks its own networks. Give yours to configs/quickstart.py")

    points = {
        f"{title} {tap}, {size or own_size} px, {grey}": {
            "model.name": name,
            "model.tap": tap,
            "data.size": size or own_size,
            "data.intensity": mode,
        }
        for (title, name, taps), own_size in networks
        for mode, grey in greys.items()
        for tap in taps
    }
    if full:
        tuned = _FINE_TUNED | {"data.intensity": next(iter(greys)), "eval.views": 8}
        keys = ("data.size", "model.freeze", "train.learning_rate", "train.epochs")
        for own_size, *rest in ((128, "layer2", 2e-3, 12), (96, "layer1", 1e-3, 8)):
            values = dict(zip(keys, (size or own_size, *rest), strict=True))
            points[f"ResNet-18 fine-tuned after {rest[0]}, {size or own_size} px"] = tuned | values
    return [{"name": name, "eval.views": views, **point} for name, point in points.items()]
