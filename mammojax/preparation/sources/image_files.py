"""Finding the images that annotations name, which seldom lie where the annotations say."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from math import inf
from pathlib import Path

from mammojax.data.file_lists import files_below, split_word
from mammojax.data.images import IMAGE_SUFFIXES

_ELSEWHERE = re.compile(r"/|[A-Za-z]+:|\.\./|~")  # A path that starts on another computer.
_NOT_IMAGES = re.compile(r"(.*[_ -])?(masks?|labels?|gt|thumbnails?)|segmentation(s|class|object)?")
_BEST_FIRST = (".dcm", ".dicom", ".png", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg", "")

Parts = tuple[str, ...]


def image_parts(path: str) -> tuple[Parts, str]:
    """A path's folders and stem, without what typing varies, and its suffix if an image's."""
    stem, suffix = posixpath.splitext(path := unicodedata.normalize("NFC", path).casefold())
    if suffix not in IMAGE_SUFFIXES:
        stem, suffix = path, ""
    parts = (part.strip() for part in stem.replace("\\", "/").split("/"))
    return tuple(part for part in parts if part not in ("", ".", "..")), suffix


class ImageFiles:
    """The images below a folder, which is listed only once a path fails to lead to one."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        return files_below(self.root)

    @cached_property
    def images(self) -> list[str]:
        """Masks are left out, since they often have their images' names."""

        def is_image(name: str) -> bool:
            folders = name.lower().split("/")[-3:-1]
            return name.lower().endswith(IMAGE_SUFFIXES) and not any(
                map(_NOT_IMAGES.fullmatch, folders)
            )

        return list(filter(is_image, self.files))

    @cached_property
    def _by_tail(self) -> dict[Parts, list[tuple[str, str]]]:
        index = defaultdict(list)
        for name in self.images:
            parts, suffix = image_parts(name)
            for start in range(len(parts)):
                index[parts[start:]].append((name, suffix))
        return index

    def locate(self, names: Iterable[str], near: str = "", split: str = "") -> dict[str, list[str]]:
        """The file that each name means: none, one, or several if nothing tells them apart.

        A name is a path from the folder `near`, or the end of a path, with or without its suffix.
        Of another computer's path, the longest end that exists counts.
        """
        found: dict[str, list[str]] = {}
        lengths: dict[str, int] = {}
        for name in dict.fromkeys(names):
            path = name.replace("\\", "/")
            direct = posixpath.normpath(posixpath.join(near, path)) if near else path
            if os.path.isfile(os.path.join(self.root, direct)):  # noqa: PTH113, PTH118
                found[name] = [direct]
                continue
            parts, suffix = image_parts(path)
            found[name] = []
            for start in range(len(parts) if _ELSEWHERE.match(path) else 1):
                ends = self._by_tail.get(parts[start:], [])
                if files := [file for file, ending in ends if suffix in ("", ending)]:
                    found[name], lengths[name] = _nearest(files, near, split), len(parts) - start
                    break
        if not lengths:
            return found
        # With `p1/1.dcm` on disk, `/data/p2/1.dcm` is missing, and not that file.
        claims = Counter((found[name][0], length) for name, length in lengths.items())
        longest = dict(sorted(claims)) | {
            f[0]: inf for n, f in found.items() if f and n not in lengths
        }
        for name, length in lengths.items():
            file, cut = found[name][0], length < len(image_parts(name)[0])
            if cut and (length < longest[file] or claims[file, length] > 1):
                found[name] = []
        return found


def _nearest(files: list[str], near: str, split: str) -> list[str]:
    def closeness(file: str) -> tuple[int, bool, int]:
        folders = file.split("/")[:-1]
        shared = sum(takewhile(bool, map(str.__eq__, folders, near.split("/"), strict=False)))
        in_split = bool(split) and split in map(split_word, folders)
        return shared, in_split, -_BEST_FIRST.index(image_parts(file)[1])

    if len(files) == 1:
        return files
    best = max(map(closeness, files))
    return [file for file in files if closeness(file) == best]
