"""Every config key, with its type, default and meaning.

A config file edits a `ConfigDict`. The rest of the package reads its values from `Settings`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

# These decide a replica's result, given the data, and so are stored with it.
RESULT_SECTIONS = ("data", "model", "split", "train", "augment", "corrupt", "eval")
_OWN_CODE = {"code": True}  # marks a key that also takes a function or module of the user's


class Inherited(str):
    """A value that gives way to the earlier run's, if `model.weights` names one."""


def _within(default: Any, low: float, high: float = float("inf")) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class DataSettings:
    # Your ROIs: a manifest, a folder with one, or class folders. Give several as `("a", "b")`.
    # Unset: synthetic phantoms.
    path: str | tuple[str, ...] | None = None
    # For class folders, or a manifest with no patients: a regular expression whose first group
    # finds the patient in an image's path.
    patient_pattern: str | None = None
    # Set it if equal patient ids are different people in two data sets, or in this run and the
    # earlier one that `model.weights` names.
    ids_clash: bool = False
    # The side of the network's input, in pixels. Unset: square ROIs of one size stay as stored.
    size: int | None = _within(None, 8, 2048)
    # How grey values are scaled: `roi` (each ROI by its own range), `depth` (by its bit depth),
    # `LOW:HIGH` (by that range) or `raw` (not at all).
    intensity: str = Inherited("roi")
    # How many patients the phantoms have, with two views each.
    phantom_patients: int = _within(200, 4, 100_000)
    # Train on this share of each fold's training patients.
    train_fraction: float = _within(1.0, 0.001, 1)


@dataclass(frozen=True)
class ModelSettings:
    # The network: a name from docs/networks.md, a Hugging Face repository, a folder, or your own
    # `mammojax.Network`.
    name: Any = field(default=Inherited("googlenet"), metadata=_OWN_CODE)
    # Your own Flax module from features to two logits. Unset: the network's usual head.
    head: Any = field(default=None, metadata=_OWN_CODE)
    # The starting weights: `imagenet`, `random`, a weight file, or an earlier run's workdir.
    weights: str = "imagenet"
    # Freeze the network up to and including this stage or named depth (`I5c`). `C0` freezes
    # nothing, and `all` everything but the head.
    freeze: str = "all"
    # More weights to freeze, by pattern: `("inception_5b/5x5*",)`.
    frozen_paths: tuple[str, ...] = ()
    # Pretrained dense layers: `keep` them, or `replace` them by random ones.
    dense: Literal["keep", "replace"] = Inherited("keep")  # type: ignore[assignment]
    # Feed the head from this stage and drop the later ones.
    tap: str = Inherited("")
    # Manifest columns of numbers, such as `age`, that join the features as inputs to the head.
    covariates: tuple[str, ...] = ()
    # Add batch normalisation to the trainable layers that lack it.
    batch_norm: bool = False
    # Train with the network's auxiliary classifiers.
    auxiliary: bool = False


@dataclass(frozen=True)
class SplitSettings:
    # `cv` (cross-validation), `holdout` (the manifest's `split`), `train_cv` (cross-validation
    # within its training rows), `column` (a fold for each value of `split.column`) or `halves`
    # (to measure memorisation).
    kind: Literal["cv", "holdout", "train_cv", "column", "halves"] = "cv"
    # How many folds `cv` and `train_cv` make, by patient.
    folds: int = _within(4, 2, 1000)
    # The seed that deals patients into folds, and picks the validation patients.
    seed: int = _within(0, 0, 2**32)
    # The manifest column that holds the folds or sites, for `column`.
    column: str = "fold"
    # Share of training patients set aside when `train.stop` is `early`.
    validation: float = _within(0.2, 0.01, 0.9)


@dataclass(frozen=True)
class TrainSettings:
    # The most passes over the training ROIs. With 0, the starting weights are only scored.
    epochs: int = _within(100, 0, 100_000)
    # When to stop sooner: `plateau` (the training AUC levels off), `early` (the validation AUC
    # stops rising) or `never`.
    stop: Literal["never", "plateau", "early"] = "plateau"
    # How many epochs without a gain end `early`. `plateau` judges at least so many at a time.
    patience: int = _within(15, 1, 100_000)
    # ROIs per step.
    batch_size: int = _within(64, 1, 65_536)
    # The name of an optax optimiser, or your own function from the learning rate to an optimiser.
    optimizer: str | Callable[..., Any] = field(default="adam", metadata=_OWN_CODE)
    # The optimiser's learning rate.
    learning_rate: float = _within(1e-4, 0)
    # Each step shrinks the kernels by this times the rate, as in AdamW, under any optimiser.
    weight_decay: float = _within(0.0, 0)
    # Scale the gradient down to this norm, taken over all weights that train.
    clip_norm: float | None = _within(None, 1e-9)
    # Multiplies the learning rate once for each stage back from the head, so early ones move less.
    stage_decay: float = _within(1.0, 0, 10)
    # The learning rate is `constant`, or with `cosine` rises for one epoch and then falls to 0.
    schedule: Literal["constant", "cosine"] = "constant"
    # End with the mean of the weights after this epoch and after each later one.
    average_from: int | None = _within(None, 1, 100_000)
    # `cross_entropy`, `generalised` (which gives up on labels that look wrong), or your function.
    loss: str | Callable[..., Any] = field(default="cross_entropy", metadata=_OWN_CODE)
    # Manifest columns, such as `assessment`, that are mixed into the training labels. They are
    # never inputs. `descriptors` stands for all BI-RADS descriptors that the manifest has.
    targets: tuple[str, ...] = ()
    # Solve a frozen network's linear head exactly, in place of training it by steps.
    solve: bool = False
    # Weigh both classes equally, however few ROIs one has.
    class_weights: bool = False
    # The arithmetic: `float32`, or `bfloat16`, which is faster on a GPU. Weights stay float32.
    precision: Literal["float32", "bfloat16"] = "float32"


@dataclass(frozen=True)
class AugmentSettings:
    # A fresh rotation and flip at each step, in place of the ten fixed views.
    online: bool = False
    # Imitate other scanners at each step, by changes of scale, position, blur, gamma, contrast and
    # noise. 1 is the usual strength.
    scanner: float = _within(0.0, 0, 3)
    # Your own `augment(key, image)`, applied at each step after the two above.
    function: Any = field(default=None, metadata=_OWN_CODE)


@dataclass(frozen=True)
class CorruptSettings:
    # Probability that a training label is flipped.
    labels: float = _within(0.0, 0, 1)
    # Shuffle the training ROIs' pixels: `none`, `fixed` (all in one order) or `random` (each in
    # its own).
    pixels: Literal["none", "fixed", "random"] = "none"


@dataclass(frozen=True)
class EvalSettings:
    # Average a held-out score over 8 flips and rotations, over 4 or 2 rotations, or take 1.
    views: Literal[1, 2, 4, 8] = 8


@dataclass(frozen=True)
class SelectSettings:
    # Each fold picks its best trial by cross-validating its training patients in so many parts.
    folds: int | None = _within(None, 2, 100)
    # With `select.folds` and `ensemble`: each fold picks so many trials to average, not just one.
    members: int | None = _within(None, 1, 100)


@dataclass(frozen=True)
class ReportSettings:
    # Manifest columns of radiologists' BI-RADS or other scores, to compare with: `--reader`.
    readers: tuple[str, ...] = ()
    # The sensitivity that the threshold is set to reach on the training patients.
    sensitivity: float = _within(0.9, 0.01, 1)
    # Your own threshold: a score at or above it calls a mass malignant.
    threshold: float | None = _within(None, 0, 1)
    # Columns whose values the report prints even if they could be dates or paths.
    show: tuple[str, ...] = ()


@dataclass(frozen=True)
class GallerySettings:
    # The stage that Grad-CAM shows. Unset: the deepest with a fine enough map.
    stage: str = ""


@dataclass(frozen=True)
class CheckpointSettings:
    # Keep the trained weights, which `predict` needs: `all` or `none`. Unset: they are kept,
    # except in a sweep that has no ensemble.
    keep: Literal["all", "none"] | None = None
    # The minutes between saves of an unfinished training, to resume from.
    minutes: float = _within(10.0, 0)


@dataclass(frozen=True)
class PlanSettings:
    # The most memory to use. Unset: it follows the machine or the GPU.
    memory_gb: float | None = _within(None, 0)
    # Compute at most so many frozen stages in advance. With 0, all of them run at every step.
    cut: int | None = _within(None, 0)
    # How many replicas train at a time on each device. Unset: chosen for you.
    width: int | None = _within(None, 1)
    # Compile each stage by itself, so that freeze depths share it. Unset: where that saves time.
    chained: bool | None = None
    # Size limit of the feature cache on disk; 0 turns it off.
    cache_gb: float = _within(10.0, 0)


@dataclass(frozen=True)
class Settings:
    """The values of one trial, as in `settings.train.epochs`."""

    # Names the run and its default workdir. Empty: the config file's name.
    name: str = ""
    # `samala` or `tsochatzidis`: the report adds that paper's values.
    paper: Literal["", "samala", "tsochatzidis"] = ""
    # How often each fold's training is repeated, with the seeds 0, 1, 2 and so on. All use the same
    # folds, except that each draws its own `halves`.
    seeds: int = _within(5, 1, 1000)
    # The trials to compare: one `{key: value}` for each, or a function that returns those.
    sweep: tuple[Mapping[str, Any], ...] | Callable[..., Any] = ()
    # Average the scores of the trials whose names match: `("*",)` for all.
    ensemble: tuple[str, ...] = ()

    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    split: SplitSettings = SplitSettings()
    train: TrainSettings = TrainSettings()
    augment: AugmentSettings = AugmentSettings()
    corrupt: CorruptSettings = CorruptSettings()
    eval: EvalSettings = EvalSettings()
    select: SelectSettings = SelectSettings()
    report: ReportSettings = ReportSettings()
    gallery: GallerySettings = GallerySettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    plan: PlanSettings = PlanSettings()

    @classmethod
    def from_keys(cls, values: Mapping[str, Any]) -> Settings:
        """From dotted keys, such as a trial's `settings` in config.json. The rest are defaults."""

        def build(kind: Any, prefix: str) -> Any:
            given = {}
            for each in fields(kind):
                if is_dataclass(each.type):
                    given[each.name] = build(each.type, f"{each.name}.")
                elif (key := prefix + each.name) in values:
                    value = values[key]
                    given[each.name] = tuple(value) if isinstance(value, list) else value
            return kind(**given)

        return build(cls, "")

    def by_key(self) -> dict[str, Any]:
        """Every value under its dotted key."""
        values: dict[str, Any] = {}
        for name, value in vars(self).items():
            section = type(value).__module__ == __name__ and is_dataclass(value)
            values |= (
                {f"{name}.{k}": v for k, v in vars(value).items()} if section else {name: value}
            )
        return values
