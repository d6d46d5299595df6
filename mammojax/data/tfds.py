"""ROIs to and from a tensorflow-datasets (TFDS) data set, without TensorFlow."""

import json
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mammojax.data.labels import CLASS_NAMES
from mammojax.data.manifest import StoredRois, find_manifest, open_manifest
from mammojax.errors import UserError

FORMAT = 1
_NAME, _VERSION = "mammojax_rois", "1.0.0"
_OWN_FEATURES = ("roi", "patient", "label")


def export_tfds(prepared: str | Path, out: str | Path) -> Path:
    """Writes a manifest's ROIs, with their stored pixels, as a tensorflow-datasets data set.

    It needs the `tfds` extra.

    Args:
        prepared: A manifest, or a folder with one.
        out: The TFDS data directory.

    Returns:
        The data set's own folder. `data.path` takes either that or `out`.

    Example:
        >>> mammojax.export_tfds("my-masses", "tfds").parts[-3:]
        ('tfds', 'mammojax_rois', '1.0.0')
    """
    tfds = _import_tfds()
    out = Path(out).expanduser().absolute()
    if (folder := out / _NAME / _VERSION).exists():  # TFDS would keep it, and report success.
        raise UserError(f"{folder} already holds a data set. Remove it, or give another folder.")
    builder = _builder(open_manifest(find_manifest(Path(prepared).expanduser())), out)
    # TFDS announces a download, and there is none.
    with tempfile.TemporaryDirectory() as no_downloads, redirect_stdout(None):
        builder.download_and_prepare(
            download_dir=no_downloads,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
    return folder


def find_dataset(path: Path) -> Path | None:
    """The TFDS data set in `path`, which is its own folder or one of the two above that."""
    for folder in (path, path / _VERSION, path / _NAME / _VERSION):
        if (folder / "dataset_info.json").is_file():
            return folder
    return None


def open_dataset(folder: Path) -> StoredRois:
    """Opens what `export_tfds` wrote."""
    try:
        record = json.loads((folder / "metadata.json").read_bytes())["mammojax"]
    except (OSError, ValueError, KeyError) as error:
        raise UserError(
            f"{folder} is a TFDS data set that mammojax did not write, so its patients are "
            "unknown. Export a manifest with `export_tfds`, or give the manifest itself."
        ) from error
    if record["format"] > FORMAT:
        raise UserError(f"{folder} was written by a later mammojax. Upgrade to read it.")
    # Not from features.json: TFDS would import whatever module that file names.
    features = _features(record)
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    damaged = f"{folder} is damaged or incomplete. Copy or export it again."
    lock = threading.Lock()  # The files' readers are not safe to share.

    def example(index: int) -> dict[str, Any]:
        with lock:
            serialized = records[index]
        return features.deserialize_example_np(serialized)

    def table_row(index: int) -> dict[str, Any]:
        cells = example(index)
        own = {name: cells[name].decode() for name in ("roi", "patient")}
        return own | {"label": int(cells["label"])} | json.loads(cells["columns"])

    try:
        records = ArrayRecordDataSource([str(file) for file in folder.glob("*.array_record-*")])
        rows = [table_row(index) for index in range(len(records))]
    except (ValueError, RuntimeError) as error:
        raise UserError(damaged) from error
    if len(rows) != record["rois"]:
        raise UserError(damaged)
    table = pd.DataFrame(rows).sort_values("roi")  # TFDS shuffles its examples.
    order = table.index.tolist()
    return StoredRois(
        table.reset_index(drop=True), lambda row: example(order[row])["image"], record["prepare"]
    )


def _import_tfds() -> Any:
    try:
        import array_record  # noqa: F401
        import importlib_resources  # noqa: F401  (TFDS needs it, and does not declare it.)
        import tensorflow_datasets
    except ImportError as error:
        raise UserError(
            f"TFDS folders need {error.name}. On Linux, run pip install '.[tfds]' in the clone. "
            "Elsewhere, use the manifest."
        ) from error
    return tensorflow_datasets


def _features(record: dict[str, Any]) -> Any:
    features = _import_tfds().features
    shape, dtype = tuple(record["shape"]), np.dtype(record["dtype"]).type
    return features.FeaturesDict(
        {
            "image": features.Tensor(shape=shape, dtype=dtype, encoding="zlib"),
            "label": features.ClassLabel(names=CLASS_NAMES),
            "roi": features.Text(),
            "patient": features.Text(),
            "columns": features.Text(doc="The manifest's other cells, as a JSON object."),
        }
    )


def _split_names(table: pd.DataFrame) -> np.ndarray:
    """The `split` column in lower case if TFDS allows those names, and otherwise `train`."""
    names = [cell.lower() for cell in table.get("split", [""])]
    allowed = all(re.fullmatch("[a-z][a-z0-9_]*", name) and name != "all" for name in set(names))
    return np.array(names if allowed else ["train"] * len(table))


def _builder(stored: StoredRois, out: Path) -> Any:
    """Defined here, because its base class takes seconds to import."""
    tfds = _import_tfds()
    rows, splits = stored.table.to_dict("records"), _split_names(stored.table)
    kinds = {(image.shape, image.dtype) for image in map(stored.read, range(len(rows)))}
    shapes, dtypes = map(set, zip(*kinds, strict=True))
    record: dict[str, Any] = {
        "format": FORMAT,
        "rois": len(rows),
        "shape": shapes.pop() if len(shapes) == 1 else (None, None),
        "dtype": np.result_type(*dtypes).name,
        "prepare": stored.preparation,
    }

    class MammojaxRois(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined, call-arg]
        name = _NAME
        VERSION = tfds.core.Version(_VERSION)

        def _info(self) -> Any:
            return tfds.core.DatasetInfo(
                builder=self,
                description="Mammographic ROIs with their pathology and patient.",
                features=_features(record),
                supervised_keys=("image", "label"),
                metadata=tfds.core.MetadataDict(mammojax=record),
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {name: self._generate_examples(name) for name in np.unique(splits).tolist()}

        def _generate_examples(self, split: str) -> Iterator[tuple[str, dict[str, Any]]]:
            for index in np.flatnonzero(splits == split).tolist():
                cells = dict(rows[index])
                example = {name: cells.pop(name) for name in _OWN_FEATURES}
                image = stored.read(index).astype(record["dtype"])
                yield example["roi"], example | {"image": image, "columns": json.dumps(cells)}

    return MammojaxRois(data_dir=out, file_format="array_record")
