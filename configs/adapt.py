"""An earlier run adapted to your data, beside that run as it was and one trained on yours alone.

python -m mammojax.run --config=configs/adapt.py:runs/public --config.data.path=DATA

All three have the earlier run's network and recipe, and are scored on the same folds.
"""

from ml_collections import ConfigDict

from mammojax import UserError, load_results
from mammojax.config import default_config
from mammojax.config.keys import assign

RECIPE = ("model.", "train.", "augment.", "eval.", "data.intensity")


def get_config(earlier: str = "") -> ConfigDict:
    if not earlier:
        raise UserError("Name the earlier run after the file: --config=configs/adapt.py:WORKDIR.")
    trial, *others = load_results(earlier).config["trials"]
    recipe = {key: value for key, value in trial["settings"].items() if key.startswith(RECIPE)}
    if others or any(str(value).startswith("own:") for value in recipe.values()):
        raise UserError(
            f"{earlier} has several trials, or code of your own. Copy the sweep of "
            "configs/adapt.py into the config of the trial to adapt."
        )
    config = default_config()
    assign(config, recipe)
    config.name = "adapt"
    config.data.size = trial["size"]
    config.checkpoint.keep = "all"
    config.sweep = (
        {"name": "adapted", "model.weights": earlier},
        {"name": "unadapted", "model.weights": earlier, "train.epochs": 0, "train.solve": False},
        {"name": "local"},
    )
    return config
