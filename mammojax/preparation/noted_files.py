"""PNG files that carry a note of what they were made from, which lets a run resume."""

import json
import zlib
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from mammojax.storage import atomic

_NOTE = "mammojax"


def read_note(path: Path) -> dict[str, Any]:
    """The note of a whole file that `write_noted` wrote; empty for any other."""
    try:
        with Image.open(path, formats=["PNG"]) as png:
            note = json.loads(png.info[_NOTE])
            png.verify()
        return note
    except OSError, SyntaxError, KeyError, ValueError:  # Pillow's word for a bad checksum.
        return {}


def write_noted(path: Path, image: Image.Image, **note: Any) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text(_NOTE, json.dumps(note))
    with atomic(path) as partial:
        # Film grain has no repeats to find, so a search for them costs time and saves nothing.
        image.save(partial, pnginfo=text, compress_level=1, compress_type=zlib.Z_RLE)
