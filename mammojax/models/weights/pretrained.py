"""Pretrained weights, from the cache or from a file."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mammojax.errors import UserError
from mammojax.models.hub import find_architecture, local_folder
from mammojax.models.stages import Weights
from mammojax.models.weights.conversion import convert_tensors
from mammojax.models.weights.download import download
from mammojax.models.weights.files import read_tensors
from mammojax.storage import atomic, cache_folder, digest
from mammojax.terminal import say

_FORMAT = "mammojax-weights-1"


def convert_weights(name: str, file: str | Path | None = None) -> Path:
    """Puts a network's pretrained weights into the cache, so that runs need no download.

    Args:
        name: A network of docs/networks.md.
        file: Its `.onnx`, `.safetensors` or `.pth` file. The default is to download that.

    Returns:
        The file in the cache.

    Example:
        >>> mammojax.convert_weights("googlenet", "googlenet-12.onnx").name
        'googlenet.safetensors'
    """
    architecture = find_architecture(name)
    if local_folder(name):
        raise UserError(f"A folder needs no conversion: pass --config.model.name={name}.")
    with tempfile.TemporaryDirectory() as folder:
        path = (
            Path(file).expanduser() if file else download(name, architecture.source, Path(folder))
        )
        weights = convert_tensors(read_tensors(path), architecture, str(path))
    header = {"format": _FORMAT, "name": name, "digest": digest(weights)}
    with atomic(_cached(name)) as partial:
        partial.write_bytes(save(weights, header))  # `save_file` hides the system's errors
    return _cached(name)


def load_pretrained(name: str, source: str, needed: Collection[str]) -> Weights:
    """The `needed` weights, from the cache if `source` is `imagenet`, or else from that file."""
    if source == "imagenet" and local_folder(name):
        source = find_architecture(name).source.location
    if source == "imagenet":
        weights = _read_converted(_cached(name), name)
        if weights is None and _cached(name).exists():
            say(f"{_cached(name)} is damaged, and is made again.")
        weights = weights or _read_converted(convert_weights(name), name)
        assert weights is not None
    else:
        path = Path(source).expanduser()
        weights = _read_converted(path, name) or convert_tensors(
            read_tensors(path), find_architecture(name), source, needed
        )
    return {path: weights[path] for path in needed}


def _cached(name: str) -> Path:
    return cache_folder("weights") / f"{name.replace('/', '--')}.safetensors"


def _read_converted(path: Path, name: str) -> Weights | None:
    """The content of a file that `convert_weights` wrote for `name`; None unless it is intact."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if (header.get("format"), header.get("name")) != (_FORMAT, name):
                return None
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except OSError, SafetensorError:
        return None
    return weights if digest(weights) == header.get("digest") else None
