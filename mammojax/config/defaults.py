"""Every config key, with its default and meaning."""

import os

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def default_config() -> ConfigDict:
    """The config that every file in `configs/` and `experiments/` starts from."""
    config = ConfigDict()
    config.name = ""  # Names the run and its default workdir. Empty: the config file's name.
    config.paper = ""  # `samala` or `tsochatzidis`: the report adds that paper's values.
    config.seeds = 5  # Seeds are 0 to n - 1, and all use the same folds.
    config.sweep = ()  # One mapping of keys to values per trial, with an optional `name`.
    config.ensemble = ()  # Average the scores of the trials whose names match: `("*",)` for all.

    config.data = data = ConfigDict()
    data.path = placeholder(str)  # A manifest or a folder with one. Unset: synthetic phantoms.
    data.size = placeholder(int)  # Input side. Unset: square ROIs of one size stay as stored.
    data.intensity = "roi"  # `roi` (stretch each to its own range), `raw`, or a range `LOW:HIGH`.
    data.phantom_patients = 200  # How many patients the phantoms have, with two views each.
    data.train_fraction = 1.0  # Train on this share of each fold's training patients.
    data.path = os.environ.get("MAMMOJAX_DATA") or None

    config.model = model = ConfigDict()
    model.name = "googlenet"  # A network of docs/networks.md.
    model.weights = "imagenet"  # `imagenet`, `random` (Glorot), a weight file, or a workdir.
    model.freeze = "all"  # A depth (`C0`, `I5c`), a stage's name, or `all` but the head.
    model.frozen_paths = ()  # More weights to freeze, by pattern: `("inception_5b/5x5*",)`.
    model.dense = "keep"  # Pretrained dense layers: `keep` them, or `replace` them by random ones.
    model.tap = ""  # Feed the head from this stage and drop the later ones.
    model.batch_norm = False  # Add batch normalisation to the trainable layers that lack it.
    model.auxiliary = False  # Train with the network's auxiliary classifiers.

    config.split = split = ConfigDict()
    split.kind = "cv"  # `cv`, `holdout` (the `split` column), `train_cv` or `column`.
    split.folds = 4  # How many folds `cv` and `train_cv` make, by patient.
    split.seed = 0  # Draws the folds and the validation patients.
    split.column = "fold"  # The manifest column that holds the folds or sites, for `column`.
    split.validation = 0.2  # Share of training patients set aside when `train.stop` is `early`.

    config.train = train = ConfigDict()
    train.epochs = 100  # The upper limit.
    train.stop = "plateau"  # `never`, `plateau` (training AUC) or `early` (validation AUC).
    train.patience = 15  # Epochs without gain that end `early`; the shortest window of `plateau`.
    train.batch_size = 64  # ROIs per step.
    train.learning_rate = 1e-4  # Adam's.
    train.schedule = "constant"  # Or `cosine`: one epoch up to the rate, then down to 0 at the end.
    train.loss = "cross_entropy"  # Or `generalised`, which gives up on labels that look wrong.
    train.class_weights = False  # Weigh both classes equally, however few ROIs one has.
    train.precision = "float32"  # Or `bfloat16` arithmetic, for a GPU. Weights stay float32.

    config.augment = augment = ConfigDict()
    augment.online = False  # A fresh rotation and flip at each step, in place of the view bank.

    config.corrupt = corrupt = ConfigDict()
    corrupt.labels = 0.0  # Probability that a training label is flipped.
    corrupt.pixels = "none"  # Shuffle training pixels: `none`, `fixed` (one order) or `random`.

    config.eval = evaluation = ConfigDict()
    evaluation.views = 8  # Average a held-out score over 8 flips and rotations, or take 1.

    config.select = select = ConfigDict()
    select.folds = placeholder(int)  # Choose a sweep's best trial on this many inner folds.

    config.gallery = gallery = ConfigDict()
    gallery.stage = ""  # The stage that Grad-CAM shows. Unset: the deepest with a fine enough map.

    config.checkpoint = checkpoint = ConfigDict()
    checkpoint.keep = placeholder(str)  # `all` or `none`. Unset: `none` for a plain sweep only.
    checkpoint.minutes = 10.0  # How often an unfinished training is saved, to resume from.

    config.plan = plan = ConfigDict()
    plan.memory_gb = placeholder(float)  # Memory budget. Unset: from the machine or device.
    plan.cut = placeholder(int)  # Cache at most this many frozen stages; 0 is a plain loop.
    plan.width = placeholder(int)  # Replicas stacked on each device. Unset: the planner's choice.
    plan.cache_gb = 10.0  # Size limit of the feature cache on disk; 0 turns it off.
    return config.lock()
