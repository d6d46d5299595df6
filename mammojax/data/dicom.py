"""DICOM images as a viewer shows them: rescale, then window or LUT, then one inversion."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mammojax.data.file_kinds import DICOM, file_kind
from mammojax.data.grey import GreyImage, fit_depth
from mammojax.data.tones import padding_values, tone_curve
from mammojax.errors import UserError

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_PIXELS = 80_000_000  # Twice the largest mammogram of CBIS-DDSM.
_FOR_PROCESSING_CLASSES = {f"1.2.840.10008.5.1.4.1.1.1.{kind}.1" for kind in (1, 2)}  # DX, MG


def is_dicom(path: Path) -> bool:
    """Whether the file is marked as DICOM, or is named so and marked as nothing else."""
    kind = file_kind(path)
    return kind == DICOM or (kind is None and path.suffix.lower() in (".dcm", ".dicom"))


def read_dicom(
    path: Path, windowing: bool = True, bits: int | None = None, fit: bool = False
) -> GreyImage:
    """Reads a single-frame grey image that is meant for display, and refuses any other.

    Without `windowing`, the file's window and VOI LUT are ignored. With `fit`, a 16-bit file gets
    the range of its `bits` in use: see `fit_depth`.
    """
    try:
        # Archives break the standard in tags that play no part here, and pydicom warns of each.
        with warnings.catch_warnings(action="ignore"):
            dataset = read_header(path)
            _check_kind(dataset, path)
            stored = _stored_values(dataset, Path(path))
            tones, black, white, window = tone_curve(dataset, stored.dtype, windowing)
            depth = min(dataset.BitsStored, 8 * stored.itemsize)
            image = GreyImage(stored, white, black, tones, _spacing(dataset), window, depth)
            padding = padding_values(dataset, stored.dtype)
            # Padding is the black of the range in use, so it needs that range too.
            return fit_depth(image, bits, padding) if fit or padding is not None else image
    except UserError:
        raise
    except Exception as error:  # pydicom and its decoders raise a dozen kinds for a damaged file.
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise UserError(
            f"{path} cannot be read as DICOM ({cause}). "
            "If it is damaged or cut short, download or export it again."
        ) from error


def read_header(path: Path) -> Dataset:
    """A file's tags. Large pixel data stays on disk."""
    import pydicom
    from pydicom import uid

    try:
        return pydicom.dcmread(path, defer_size="256 KB")
    except pydicom.errors.InvalidDicomError:
        if file_kind(path) != DICOM:
            raise
    dataset = pydicom.dcmread(path, defer_size="256 KB", force=True)  # It has no preamble.
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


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
    if syntax not in uid.UncompressedTransferSyntaxes and not plugins:
        remedy = "Decompress it first, for example with DCMTK's dcmdjpeg."
        if syntax in packages:
            remedy = f"Run `pip install {packages[syntax]}`."
        raise UserError(f"{path} is stored as {syntax.name}, which needs a decoder. {remedy}")


def _stored_values(dataset: Dataset, path: Path) -> np.ndarray:
    from pydicom import uid
    from pydicom.pixels import get_decoder, pixel_array

    syntax = dataset.file_meta.TransferSyntaxUID
    deep_jpeg = syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8
    if deep_jpeg and "pylibjpeg" not in get_decoder(syntax).available_plugins:
        return _decode_deep_jpeg(dataset, path)
    element = dataset.get_item("PixelData", keep_deferred=True)
    plain = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    shape, depth = (dataset.Rows, dataset.Columns), dataset.BitsAllocated // 8
    length = shape[0] * shape[1] * depth
    if (
        element.value is None
        and syntax in plain
        and getattr(element, "length", None) == length + length % 2
    ):
        # A lesion's window is a few hundredths of a mammogram, and only its pages get read.
        offset = element.value_tell  # type: ignore[attr-defined]
        if path.stat().st_size < offset + length:
            raise ValueError("the file ends before its pixels do")
        kind = "i" if dataset.PixelRepresentation else "u"
        return np.asarray(np.memmap(path, f"<{kind}{depth}", "r", offset, shape))
    _check_decoder(dataset, path)
    stored = pixel_array(dataset)
    if stored.shape != shape:
        raise ValueError("its pixel data is not the one frame that its header describes")
    return stored.astype(stored.dtype.newbyteorder("="), copy=False)


def _decode_deep_jpeg(dataset: Dataset, path: Path) -> np.ndarray:
    """GDCM decodes 12-bit lossy JPEG, though pydicom's plug-in for it refuses to ask."""
    try:
        import gdcm
    except ImportError:
        raise UserError(
            f"{path} is stored as 12-bit JPEG, which needs a decoder. "
            "Run `pip install python-gdcm`."
        ) from None
    reader = gdcm.ImageReader()
    reader.SetFileName(str(path))
    buffer = reader.GetImage().GetBuffer() if reader.Read() else None
    if buffer is None:
        raise ValueError("its JPEG data cannot be decoded")
    content = buffer.encode("utf-8", "surrogateescape")  # The wrapper hands bytes over as text.
    dtype = np.int16 if dataset.PixelRepresentation else np.uint16
    return np.frombuffer(content, dtype).reshape(dataset.Rows, dataset.Columns)


def _spacing(dataset: Dataset) -> tuple[float, float] | None:
    """The spacing in the breast, which lies nearer to the source than the detector does."""
    stated, at_detector = (_pair(dataset, k) for k in ("PixelSpacing", "ImagerPixelSpacing"))
    # By PS3.3, 10.7.1.1, a PixelSpacing that repeats the detector's has not been corrected.
    if at_detector is None or stated not in (None, at_detector):
        return stated
    factor = max(float(dataset.get("EstimatedRadiographicMagnificationFactor") or 1), 1)
    return at_detector[0] / factor, at_detector[1] / factor


def _pair(dataset: Dataset, keyword: str) -> tuple[float, float] | None:
    if keyword not in dataset or dataset[keyword].VM != 2:
        return None
    between_rows, between_columns = (float(value or 0) for value in dataset[keyword].value)
    return (between_rows, between_columns) if min(between_rows, between_columns) > 0 else None
