"""DICOM images as a viewer shows them: rescale, then window or LUT, then one inversion."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mammojax.errors import UserError

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_PIXELS = 80_000_000  # Twice the largest mammogram of CBIS-DDSM.
_FOR_PROCESSING_CLASSES = {f"1.2.840.10008.5.1.4.1.1.1.{kind}.1" for kind in (1, 2)}  # DX, MG


@dataclass(frozen=True)
class GreyImage:
    """One grey image. A large uncompressed one stays on disk until a part of it is asked for."""

    stored: np.ndarray
    white: float  # With `black`, the ends of the range that the file can show, whatever it holds.
    black: float = 0
    tones: np.ndarray | None = None  # The displayed value of each stored one. None: the same.
    spacing_mm: tuple[float, float] | None = None  # Between rows, between columns.

    def crop(self, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
        """A part of the image as displayed. It may be a read-only view of the file."""
        part = self.stored[rows, columns]
        return part if self.tones is None else self.tones[part]

    @property
    def pixels(self) -> np.ndarray:
        """The whole image as displayed, in memory."""
        return np.array(self.crop())


def is_dicom(path: Path) -> bool:
    """Whether the file is named or marked as DICOM; archives often export it with no suffix."""
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dicom(path: Path) -> GreyImage:
    """Reads a single-frame grey image that is meant for display, and refuses any other."""
    import pydicom

    try:
        # Archives break the standard in tags that play no part here, and pydicom warns of each.
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(path, defer_size="256 KB")
            _check_kind(dataset, path)
            _check_decoder(dataset, path)
            stored = _stored_values(dataset, Path(path))
            tones, black, white = _tone_curve(dataset, stored.dtype)
            return GreyImage(stored, white, black, tones, _spacing(dataset))
    except UserError:
        raise
    except Exception as error:  # pydicom and its decoders raise a dozen kinds for a damaged file.
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise UserError(
            f"{path} cannot be read as DICOM ({cause}). "
            "If it is damaged or cut short, download or export it again."
        ) from error


def _check_kind(dataset: Dataset, path: Path) -> None:
    if "PixelData" not in dataset:
        raise ValueError("it holds no integer pixel data")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise UserError(
            f"{path} has {frames} frames, as in tomosynthesis. Export the one slice that shows "
            "the lesion as an image of its own."
        )
    intent = str(dataset.get("PresentationIntentType", "")).upper()
    if intent == "FOR PROCESSING" or dataset.get("SOPClassUID") in _FOR_PROCESSING_CLASSES:
        raise UserError(
            f"{path} is FOR PROCESSING: raw detector data, whose grey values are unlike those of "
            "a mammogram for reading. Use the FOR PRESENTATION image of the same exposure."
        )
    colours = dataset.PhotometricInterpretation
    if colours not in ("MONOCHROME1", "MONOCHROME2") or dataset.BitsAllocated > 16:
        raise UserError(
            f"{path} is {colours} with {dataset.BitsAllocated} bits. "
            "Export it as a grey image of at most 16 bits."
        )
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise UserError(
            f"{path} has {dataset.Rows} x {dataset.Columns} pixels, and the limit is "
            f"{MAX_PIXELS // 10**6} million. Crop or downsample it first."
        )


def _check_decoder(dataset: Dataset, path: Path) -> None:
    from pydicom import uid
    from pydicom.pixels import get_decoder

    syntax = dataset.file_meta.TransferSyntaxUID
    # Every decoder that is named here has a permissive licence.
    packages = {
        **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg pylibjpeg-openjpeg"),
        **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
        **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), "python-gdcm"),
    }
    try:
        plugins = set(get_decoder(syntax).available_plugins)
    except NotImplementedError:
        plugins, packages = set(), {}
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
        plugins &= {"pylibjpeg"}  # The others decode its 8-bit form alone.
    if syntax not in uid.UncompressedTransferSyntaxes and not plugins:
        remedy = "Decompress it first, for example with DCMTK's dcmdjpeg."
        if syntax in packages:
            remedy = f"Run `pip install {packages[syntax]}`."
        raise UserError(f"{path} is stored as {syntax.name}, which needs a decoder. {remedy}")


def _stored_values(dataset: Dataset, path: Path) -> np.ndarray:
    from pydicom import uid
    from pydicom.pixels import pixel_array

    element = dataset.get_item("PixelData", keep_deferred=True)
    plain = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    shape, depth = (dataset.Rows, dataset.Columns), dataset.BitsAllocated // 8
    length = shape[0] * shape[1] * depth
    if (
        element.value is None
        and dataset.file_meta.TransferSyntaxUID in plain
        and getattr(element, "length", None) == length + length % 2
    ):
        # A lesion's window is a few hundredths of a mammogram, and only its pages get read.
        offset = element.value_tell  # type: ignore[attr-defined]
        if path.stat().st_size < offset + length:
            raise ValueError("the file ends before its pixels do")
        kind = "i" if dataset.PixelRepresentation else "u"
        return np.asarray(np.memmap(path, f"<{kind}{depth}", "r", offset, shape))
    stored = pixel_array(dataset)
    if stored.shape != shape:
        raise ValueError("its pixel data is not the one frame that its header describes")
    return stored.astype(stored.dtype.newbyteorder("="), copy=False)


def _tone_curve(dataset: Dataset, dtype: np.dtype) -> tuple[np.ndarray | None, float, float]:
    """The displayed value of every possible stored one, with the black and white of that range."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    # In the order of their bit patterns, so that a negative value indexes from the end.
    patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    unused_bits = max(8 * dtype.itemsize - dataset.BitsStored, 0)
    values = ((patterns << unused_bits) >> unused_bits).astype(np.int32)
    for keyword in ("RescaleSlope", "RescaleIntercept", "VOILUTFunction"):
        if keyword in dataset and dataset[keyword].is_empty:
            del dataset[keyword]

    values = apply_modality_lut(values, dataset)
    black, white = values.min(), values.max()
    if dataset.get("ModalityLUTSequence"):
        black, white = 0, 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1

    if dataset.get("VOILUTSequence"):
        table = dataset.VOILUTSequence[0]
        entries, first, bits = table.LUTDescriptor
        black, white = 0, 2**bits - 1
        # pydicom holds its indices in the type of the table's entries, where they could wrap.
        table.LUTDescriptor = [entries, first, 16]
        inside = np.clip(np.rint(values), first, first + (entries or 2**16) - 1)
        values = apply_voi_lut(inside.astype(np.int32), dataset)
    elif dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        values = apply_voi_lut(values, dataset)
        if dataset.get("RescaleSlope", 1) < 0:  # pydicom's output range then runs backwards.
            values = black + white - values

    # PresentationLUTShape INVERSE only restates MONOCHROME1, so it is not applied as well.
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = black + white - values
    if np.array_equal(values, patterns):
        return None, float(black), float(white)
    fits = np.array_equal(values, values.astype(dtype))
    return values.astype(dtype if fits else np.float32), float(black), float(white)


def _spacing(dataset: Dataset) -> tuple[float, float] | None:
    for keyword in ("PixelSpacing", "ImagerPixelSpacing"):
        if keyword in dataset and dataset[keyword].VM == 2:
            between_rows, between_columns = (float(value or 0) for value in dataset[keyword].value)
            if between_rows > 0 and between_columns > 0:
                return between_rows, between_columns
    return None
