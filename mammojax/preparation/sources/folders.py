"""One look through a download, wherever in it the archive unpacked things."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mammojax.data.file_lists import NOT_THE_USERS

_DEPTH = 4  # CBIS-DDSM's subjects can lie at download/manifest-123/CBIS-DDSM/subject.


def scan(root: Path, closed: re.Pattern[str]) -> list[Path]:
    """Files and folders near the top of `root`, shallowest first. Folders whose name matches
    `closed` are listed but not entered."""
    found: list[Path] = []
    folders = [root]
    for _ in range(_DEPTH):
        entries = [entry for folder in folders for entry in _visible(folder)]
        entries.sort(key=lambda entry: (len(entry.name), entry.path))
        found += (Path(entry.path) for entry in entries)
        folders = [Path(e.path) for e in entries if not closed.fullmatch(e.name) and e.is_dir()]
    return found


def children(folder: Path) -> list[Path]:
    """What `folder` holds, without hidden files; nothing if it cannot be listed."""
    return [folder / name for name in sorted(entry.name for entry in _visible(folder))]


def _visible(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from (e for e in entries if not e.name.startswith(NOT_THE_USERS))
    except NotADirectoryError, PermissionError:
        return
