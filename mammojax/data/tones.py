"""From a DICOM file's stored values to grey levels, as one table over all possible values."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pydicom import Dataset

NO_WINDOW = "none"
# RescaleSlope, ModalityLUTSequence, WindowWidth and VOILUTSequence. Numbers are found faster.
_TONE_TAGS = (0x00281053, 0x00283000, 0x00281051, 0x00283010)


def stored_patterns(dtype: np.dtype) -> np.ndarray:
    """Every value of `dtype` in the order of its bits, so a negative one indexes from the end."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def tone_curve(
    dataset: Dataset, dtype: np.dtype, windowing: bool
) -> tuple[np.ndarray | None, float, float, str]:
    """The displayed value of each stored one (None: the same), black, white and the window used."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    bits = 8 * dtype.itemsize
    plain = dataset.PhotometricInterpretation == "MONOCHROME2" and dataset.BitsStored >= bits
    if plain and dtype.kind == "u" and not any(tag in dataset for tag in _TONE_TAGS):
        return None, 0.0, 2.0**bits - 1, NO_WINDOW

    for keyword in ("RescaleSlope", "RescaleIntercept", "VOILUTFunction"):
        if keyword in dataset and dataset[keyword].is_empty:
            del dataset[keyword]
    for keyword in ("ModalityLUTSequence", "VOILUTSequence"):
        if dataset.get(keyword):
            _unpack_bytes(dataset[keyword][0])

    values = apply_modality_lut(_significant(dataset, dtype), dataset)
    black, white, window = values.min(), values.max(), NO_WINDOW
    if dataset.get("ModalityLUTSequence"):
        black, white = 0, 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1

    if windowing and dataset.get("VOILUTSequence"):
        table = dataset.VOILUTSequence[0]
        entries, first, bits = table.LUTDescriptor
        black, white, window = 0, 2**bits - 1, "VOI LUT"
        # pydicom holds its indices in the type of the table's entries, where they could wrap.
        table.LUTDescriptor = [entries, first, 16]
        inside = np.clip(np.rint(values), first, first + (entries or 2**16) - 1)
        values = apply_voi_lut(inside.astype(np.int32), dataset)
    elif windowing and dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        values = apply_voi_lut(values, dataset)
        if dataset.get("RescaleSlope", 1) < 0:  # pydicom's output range then runs backwards.
            values = black + white - values
        centre, width = (np.ravel(dataset[k].value)[0] for k in ("WindowCenter", "WindowWidth"))
        window = f"centre {centre:g}, width {width:g}"

    # PresentationLUTShape INVERSE only restates MONOCHROME1, so it is not applied as well.
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = black + white - values
    if np.array_equal(values, stored_patterns(dtype)):
        return None, float(black), float(white), window
    fits = np.array_equal(values, values.astype(dtype))
    return values.astype(dtype if fits else np.float32), float(black), float(white), window


def padding_values(dataset: Dataset, dtype: np.dtype) -> np.ndarray | None:
    """For each stored value, whether it marks a pixel as no part of the picture."""
    ends = [dataset.get(k) for k in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(ends[0], int):
        return None
    stated = np.array([end for end in ends if isinstance(end, int)])
    if dtype.kind == "i":  # Some writers state a negative value as an unsigned one.
        stated = stated.astype(np.int16)
    low, high = int(stated.min()), int(stated.max())
    # The value may lie outside the bits in use, so it is sought with and without the others.
    forms = (stored_patterns(dtype).astype(np.int32), _significant(dataset, dtype))
    return np.logical_or(*((low <= form) & (form <= high) for form in forms))


def _significant(dataset: Dataset, dtype: np.dtype) -> np.ndarray:
    unused_bits = max(8 * dtype.itemsize - dataset.BitsStored, 0)
    return ((stored_patterns(dtype) << unused_bits) >> unused_bits).astype(np.int32)


def _unpack_bytes(table: Dataset) -> None:
    """A table of 8-bit entries may hold two in each word, where pydicom expects one."""
    entries, _, bits = table.LUTDescriptor
    content = table.LUTData
    if not isinstance(content, bytes):
        content = np.array(content).astype("<u2").tobytes()
    if bits == 8 and len(content) < 2 * (entries or 2**16):
        table.add_new("LUTData", "US", list(content[: entries or 2**16]))
