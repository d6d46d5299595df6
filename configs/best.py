"""The best recipe found for CBIS-DDSM's masses: three fine-tuned ConvNeXts and a ResNet-18.

python -m mammojax.run --config=configs/best.py --config.data.path=DATA

It trains on the manifest's `train` rows and scores its `test` rows. `best.py:cv` cross-validates
within the `train` rows instead. docs/recipes.md has the results.
"""

from ml_collections import ConfigDict

from mammojax.config import default_config

_CONVNEXT = {
    "model.name": "timm/convnext_tiny.fb_in22k",
    "model.tap": "stage3",
    "train.weight_decay": 0.05,
}
_RESNET = {"model.name": "resnet18", "model.tap": "layer3"}
_KEYS = ("data.size", "model.freeze", "train.learning_rate", "train.epochs", "augment.scanner")
# Large inputs score best on unchanged pictures, and small ones lose least to blur and noise.
_MEMBERS = {
    "ConvNeXt 128 px": (_CONVNEXT, (128, "stage2", 3e-4, 10, 1.25)),
    "ConvNeXt 96 px": (_CONVNEXT, (96, "stage2", 3e-4, 10, 1.0)),
    "ConvNeXt 64 px": (_CONVNEXT, (64, "C0", 4e-4, 18, 1.0)),
    "ResNet-18 128 px": (_RESNET, (128, "layer2", 2e-3, 16, 1.25)),
}


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "cv"):
        raise ValueError(f"Unknown variant {variant!r}. The only one is `cv`.")
    config = default_config()
    config.seeds = 1
    config.data.intensity = "depth"  # keeps each ROI's brightness, which a stretch would lose
    config.split.kind = "train_cv" if variant else "holdout"
    config.augment.online = True
    config.train.targets = ("descriptors",)
    config.train.stop = "never"
    config.train.schedule = "cosine"
    config.train.batch_size = 32
    config.ensemble = ("*",)
    config.sweep = tuple(
        {"name": name, **network, **dict(zip(_KEYS, values, strict=True))}
        for name, (network, values) in _MEMBERS.items()
    )
    return config
