"""Each paper's settings, which the shipped configs and studies start from."""

from ml_collections import ConfigDict

from mammojax.config.defaults import default_config
from mammojax.config.trials import Point, grid

NETWORK_TITLES = {
    "alexnet": "AlexNet",
    "alexnet_tv": "AlexNet-tv",
    "vgg16": "VGG-16",
    "vgg19": "VGG-19",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "resnet101": "ResNet-101",
    "resnet152": "ResNet-152",
    "googlenet": "GoogLeNet",
    "inception_bn": "Inception-BN",
}
SAMALA_DEPTHS = {
    "alexnet": ("C0", "C1", "C2", "C3", "C4", "C5", "F6", "F7", "F8"),
    "alexnet_tv": ("C0", "C1", "C2", "C3", "C4", "C5"),  # with new dense layers, which always train
    "googlenet": ("C0", "C12", "I3b", "I3c", "I4b", "I4c", "I4d", "I4e", "I4f", "I5b", "I5c"),
}
_SAMALA_RATES = {"alexnet": 1e-3, "alexnet_tv": 1e-3, "googlenet": 1e-4}
LABEL_NOISE = [{"name": f"p={p}", "corrupt.labels": p} for p in (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)]
PIXEL_SHUFFLES = [{"name": f"{k} shuffle", "corrupt.pixels": k} for k in ("fixed", "random")]

# Table 1 of Tsochatzidis: batch size, learning rates fine-tuned and from scratch.
TSOCHATZIDIS_NETWORKS = {
    "alexnet": (32, 1e-5, 1e-5),
    "vgg16": (32, 1e-5, 1e-5),
    "vgg19": (32, 1e-5, 1e-5),
    "resnet50": (32, 1e-5, 1e-4),
    "resnet101": (16, 1e-5, 1e-5),
    "resnet152": (10, 1e-5, 1e-7),
    "googlenet": (32, 1e-5, 1e-5),
    "inception_bn": (32, 1e-4, 1e-5),
}


def samala_config(network: str = "googlenet", depth: str = "all") -> ConfigDict:
    """Samala et al. 2020: 4 folds by patient, 5 seeds, batches of 64, batch normalisation."""
    config = default_config()
    config.model.name = network
    config.model.freeze = depth
    config.model.batch_norm = True
    config.train.learning_rate = _SAMALA_RATES[network]
    return config


def samala_alexnet(variant: str) -> str:
    """The variant `torchvision` needs only the weights of that AlexNet's five convolutions."""
    if variant not in ("", "torchvision"):
        raise ValueError(f"Unknown variant {variant!r}. The only one is `torchvision`.")
    return "alexnet_tv" if variant else "alexnet"


def samala_trial(network: str, depth: str) -> Point:
    title, rate = NETWORK_TITLES[network], _SAMALA_RATES[network]
    point = {"model.name": network, "model.freeze": depth, "train.learning_rate": rate}
    dense = {"model.dense": "replace"} if network == "alexnet_tv" else {}
    return {"name": f"{title}-{depth}", **point, **dense}


def tsochatzidis_study(variant: str = "") -> ConfigDict:
    """Tsochatzidis et al. 2019: eight networks, fine-tuned and from scratch.

    The variant `search` tries every learning rate from 1e-4 to 1e-7 in place of Table 1's.
    """
    if variant not in ("", "search"):
        raise ValueError(f"Unknown variant {variant!r}. The only one is `search`.")
    config = default_config()
    config.paper = "tsochatzidis"
    config.seeds = 1
    config.data.size = 224
    config.model.freeze = "C0"
    config.model.dense = "replace"
    config.augment.online = True
    config.train.stop = "early"
    config.train.epochs = 200
    config.eval.views = 1
    trials = [
        {
            "name": f"{NETWORK_TITLES[network]} {scenario}",
            "model.name": network,
            "model.weights": weights,
            "model.auxiliary": network in ("googlenet", "inception_bn"),
            "train.batch_size": batch_size,
            "train.learning_rate": rate,
        }
        for network, (batch_size, *rates) in TSOCHATZIDIS_NETWORKS.items()
        for scenario, weights, rate in zip(
            ("fine-tuned", "from scratch"), ("imagenet", "random"), rates, strict=True
        )
    ]
    search = {"train.learning_rate": (1e-4, 1e-5, 1e-6, 1e-7)}
    config.sweep = grid(trials, search) if variant else tuple(trials)
    return config
