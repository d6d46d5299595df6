"""What tracing the package's own stages gives, kept on disk for the next process."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import flax
import jax

from mammojax.storage import atomic, cache_folder, digest

_CHECKSUM_BYTES = 32


def kept_trace(key: Any, trace: Callable[[], bytes]) -> bytes:
    """The result of `trace`. The key has all that determines it, but for the package's code."""
    file = cache_folder("traces") / digest(key, _code_digest())
    with suppress(OSError):
        stored = file.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(content).digest():
            return content
    content = trace()
    with suppress(OSError), atomic(file) as partial:  # a full or read-only cache only costs time
        partial.write_bytes(hashlib.sha256(content).digest() + content)
    return content


@functools.cache
def _code_digest() -> str:
    package = Path(__file__).parents[1]
    parts = ("data/views.py", "models/**/*.py", "training/*.py", "inference/*.py")
    sources = [file.read_text("utf-8") for part in parts for file in sorted(package.glob(part))]
    return digest(jax.__version__, flax.__version__, sources)
