"""A first run: a linear head on a frozen ResNet-18, 4 folds x 5 seeds, on synthetic phantoms.

python -m mammojax.run --config=configs/quickstart.py

As it stands, the head is solved exactly, on the features of `layer3`. Choose another network,
depth, optimiser, number of epochs or augmentation, and it trains by steps like any other config.
`quickstart.py:steps` always does.
"""

from dataclasses import replace

import pandas as pd
from ml_collections import ConfigDict

from mammojax.config import default_config
from mammojax.config.settings import Settings
from mammojax.config.trials import Point

_OWN = {"model.name": "resnet18", "train.learning_rate": 1e-3}


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "steps"):
        raise ValueError(f"Unknown variant {variant!r}. The only one is `steps`.")
    config = default_config()
    config.name = "quickstart"
    config.update_from_flattened_dict(_OWN)
    if not variant:
        config.sweep = solved_unless_changed
        config.checkpoint.keep = "all"
    return config


def solved_unless_changed(settings: Settings, table: pd.DataFrame) -> list[Point]:
    """Steps leave a head on correlated features short of its optimum, after 500 epochs too."""
    own = Settings.from_keys(_OWN)
    # A solved head takes these three as well.
    model = replace(settings.model, covariates=())
    train = replace(settings.train, targets=(), class_weights=False)
    given = model, train, settings.augment, settings.corrupt
    if given != (own.model, own.train, own.augment, own.corrupt):
        return []
    return [{"name": settings.name, "train.solve": True, "model.tap": "layer3"}]
