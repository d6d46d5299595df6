"""Networks by their repository on huggingface.co, or by a folder with the same files."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from mammojax.errors import UserError, unknown
from mammojax.models.architecture import Architecture
from mammojax.models.architectures import ARCHITECTURES, convnext, efficientnet, resnet, transformer
from mammojax.models.layers import PLUS_MINUS_ONE, RGB, Colour
from mammojax.models.weights.download import fetch_settings
from mammojax.storage import cache_folder, write_json

Files = dict[str, dict[str, Any]]  # the content of a repository's JSON files, by their names

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
FAMILIES = (
    "timm's ResNets (resnet18 to resnet200, also with d, and wide_resnet), ConvNeXt (convnext_atto "
    "to convnext_xlarge, and convnextv2) and EfficientNet (efficientnet_b0 to b8, also with tf_), "
    "and transformers' ViT and DINOv2"
)
_TIMM = {
    resnet.NAMES: resnet.timm_resnet,
    convnext.NAMES: convnext.convnext,
    efficientnet.NAMES: efficientnet.efficientnet,
}
_TRANSFORMERS = {"vit": PLUS_MINUS_ONE, "dinov2": RGB}  # with their inputs where no file says
# Arguments of timm's that change nothing before the classifier, outside of timm's own training.
_HARMLESS = {"num_classes", "global_pool", "in_chans", "drop_rate", "drop_path_rate"}
_UNUSED = {"_name_or_path", "id2label", "label2id", "label_names", "label_descriptions"}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_EXAMPLE = "timm/convnext_tiny.fb_in22k"
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"


class Described(str):
    """A network's name with what a workdir kept of it, so that nothing has to be fetched."""

    fields: dict[str, Any]

    def __new__(cls, name: str, fields: dict[str, Any] | None = None) -> Self:
        self = super().__new__(cls, name)
        self.fields = fields or {}
        return self


def find_architecture(name: str) -> Architecture:
    """Of a shipped network's name, a repository or a folder."""
    if name in ARCHITECTURES and not isinstance(name, Described):
        return ARCHITECTURES[name]
    if isinstance(name, Described) or "/" in name or local_folder(name):
        return _from_family(name)
    error = unknown("network", name, ARCHITECTURES)
    raise UserError(f"{error} Or give a repository, such as {_EXAMPLE}, or a folder.")


def stored_fields(name: Any) -> dict[str, Any]:
    """What a workdir keeps of `model.name`, so that `stored_name` needs no other file."""
    if isinstance(name, Described):
        return name.fields
    if not isinstance(name, str) or name in ARCHITECTURES:
        return {}
    return {"network_files": _describe(name), "network_in_folder": bool(local_folder(name))}


def stored_name(name: Any, entry: Mapping[str, Any]) -> Any:
    """`model.name` of a trial's entry in a workdir."""
    fields = {key: value for key, value in entry.items() if key.startswith("network_")}
    return Described(name, fields) if "network_files" in fields else name


def local_folder(name: str) -> Path | None:
    """A folder goes before a repository of the same name, as in transformers."""
    folder = Path(name).expanduser()
    return folder if name not in ARCHITECTURES and (folder / CONFIG).is_file() else None


def _describe(name: str) -> Files:
    """The settings of a folder, or of a repository, which are fetched once."""
    if isinstance(name, Described):
        return name.fields["network_files"]
    if folder := local_folder(name):
        return {f: _read(folder / f) for f in (CONFIG, PREPROCESSOR) if (folder / f).exists()}
    if not re.fullmatch(_REPOSITORY, name, re.ASCII):
        raise UserError(
            f"There is no {Path(name) / CONFIG}. model.name takes a shipped network, a repository "
            f"such as {_EXAMPLE}, or a folder with {CONFIG} and its weights."
        )
    cached = cache_folder("weights") / f"{name.replace('/', '--')}.json"
    try:
        return _read(cached)
    except FileNotFoundError, UserError:
        files = _fetch(name)
    write_json(cached, files)
    return files


def _from_family(name: str) -> Architecture:
    """The network without its classifier, which the head replaces."""
    try:
        built = _build(_describe(name))
    except NotImplementedError as error:
        raise UserError(
            f"{name} has {error}, which is not supported. These are: {FAMILIES}."
        ) from None
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise UserError(
            f"The {CONFIG} of {name} lacks a setting or has one of another kind ({error!r}). "
            "Save the model again with timm or transformers."
        ) from error
    folder = local_folder(name)
    file = next((f for f in _WEIGHT_FILES if folder and (folder / f).exists()), _WEIGHT_FILES[0])
    return replace(built, source=replace(built.source, location=f"{name}/{file}"))


def _build(files: Files) -> Architecture:
    config = files[CONFIG]
    if "architecture" in config:
        return _timm(config)
    if (kind := config.get("model_type")) not in _TRANSFORMERS:
        raise NotImplementedError(f"the model type {kind}" if kind else "no model type")
    inputs, usual = files.get(PREPROCESSOR, {}), _TRANSFORMERS[kind]
    top = 1 / inputs.get("rescale_factor", 1 / 255) if inputs.get("do_rescale", True) else 1
    mean, deviation = inputs.get("image_mean"), inputs.get("image_std")
    if not inputs.get("do_normalize", True):
        mean, deviation = [0], [1]
    colour = _colour(mean, deviation, top, usual, config.get("num_channels", 3))
    return transformer.transformer(config, colour)


def _timm(config: Mapping[str, Any]) -> Architecture:
    # Older files have the pretraining's settings at their top.
    inputs, arguments = config.get("pretrained_cfg", config), config.get("model_args") or {}
    channels = arguments.get("in_chans", inputs.get("input_size", [3])[0])
    colour = _colour(inputs.get("mean"), inputs.get("std"), 255, RGB, channels)
    for pattern, family in _TIMM.items():
        if name := re.fullmatch(pattern, config["architecture"]):
            if changed := sorted(arguments.keys() - _HARMLESS):
                raise NotImplementedError(f"the argument {changed[0]}")
            return family(name, colour)
    raise NotImplementedError(f"the architecture {config['architecture']}")


def _colour(mean: Any, deviation: Any, top: float, usual: Colour, channels: int) -> Colour:
    """From the statistics of values that were divided by `top`."""

    def per_channel(given: Any, default: tuple[float, ...]) -> tuple[float, ...]:
        listed = given if isinstance(given, list) else [given]
        values = default if given is None else [round(top * value, 6) for value in listed]
        return tuple(values) if len(values) == channels else (sum(values) / len(values),) * channels

    return Colour(per_channel(mean, usual.mean), per_channel(deviation, usual.deviation))


def _fetch(repository: str) -> Files:
    with tempfile.TemporaryDirectory() as folder:
        if not (config := fetch_settings(repository, CONFIG, Path(folder))):
            raise UserError(f"{repository} has no {CONFIG}. Supported are {FAMILIES}.")
        files = {CONFIG: _read(config)}
        needs_more = files[CONFIG].get("model_type") in _TRANSFORMERS
        if needs_more and (inputs := fetch_settings(repository, PREPROCESSOR, Path(folder))):
            files[PREPROCESSOR] = _read(inputs)
    return files


def _read(path: Path) -> dict[str, Any]:
    try:
        return {k: v for k, v in json.loads(path.read_bytes()).items() if k not in _UNUSED}
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object ({error}). Download it again.") from error
