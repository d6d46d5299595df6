"""Which masses GoogLeNet memorises, and whether its scores give its patients away.

    python -m mammojax.run --config=experiments/memorisation.py --config.data.path=DATA

Each seed trains on one random half of the patients, and again on the other. To add replicas to a
finished run, repeat its command with a higher --config.seeds.

The default is sized for a laptop: the network up to `inception_4c`, at 64 px. For the whole network
on a GPU, use --config=experiments/memorisation.py:full. docs/memorisation.md explains the results.
"""

from functools import partial
from typing import Any

import flax.linen as nn
from ml_collections import ConfigDict

from mammojax.config import default_config

# What trains, and the `model.freeze` that leaves it free.
_DEPTHS = {
    "": {"head": "all", "1 block": "I4c", "2 blocks": "I4b"},
    "full": {
        "head": "all",
        "1 block": "I5b",
        "2 blocks": "I4f",
        "5 blocks": "I4c",
        "9 blocks": "C12",
    },
}


def get_config(variant: str = "") -> ConfigDict:
    if variant not in _DEPTHS:
        raise ValueError(f"Unknown variant {variant!r}. The only one is `full`.")
    config = default_config()
    config.split.kind = "halves"
    config.model.batch_norm = True
    # The usual head without its dropout, which would take many more epochs to memorise through.
    config.model.head = nn.Dense(2, kernel_init=nn.initializers.normal(0.01))
    config.train.stop = "never"
    config.train.schedule = "cosine"
    config.train.epochs = 32
    if variant == "full":
        config.seeds = 32
        config.train.learning_rate = 5e-4
        config.train.precision = "bfloat16"
    else:
        config.seeds = 8
        config.data.size = 64
        config.model.tap = "inception_4c"
        config.train.learning_rate = 3e-3
    config.sweep = partial(_trials, _DEPTHS[variant])
    return config


def _trials(depths: dict[str, str], settings: Any, table: Any) -> list[dict[str, Any]]:
    """A function, so that the epochs, seeds and depth can still be set on the command line."""
    if (asked := settings.model.freeze) != "all":
        depths = {"head": "all", asked: asked}
    trials = [{"name": name, "model.freeze": depth} for name, depth in depths.items()]
    # This one shows when flipped labels are learnt. That is a mean over ROIs, and needs few seeds.
    noisy = trials[1] | {"corrupt.labels": 0.1, "seeds": min(settings.seeds, 3)}
    noisy["name"] += ", 10% flipped"
    return [{"name": "untrained", "model.freeze": "all", "train.epochs": 0}, *trials, noisy]
