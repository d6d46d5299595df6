"""An ensemble's scores by ONNX Runtime, as a careful user would get them. `predict.py` runs it."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

BATCH = 16  # views at a time; 8 to 64 are equally fast


def resized(image: Image.Image, size: int, stretch: bool) -> np.ndarray:
    x = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return (x - x.min()) * (255 / np.ptp(x)) if stretch else x


def main(members: str, manifest: str, out: str) -> None:
    with Path(manifest).open(newline="") as file:
        images = [Image.open(row["image"]).convert("F") for row in csv.DictReader(file)]
    scores = []
    for member in json.loads(members):
        session, views = onnxruntime.InferenceSession(member["file"]), member["views"]
        parts, step = [], BATCH // views
        for first in range(0, len(images), step):
            batch = images[first : first + step]
            x = np.stack([resized(image, member["size"], member["stretch"]) for image in batch])
            turned = [np.rot90(y, turns, (1, 2)) for y in (x, x[..., ::-1]) for turns in range(4)]
            (each,) = session.run(None, {"grey": np.concatenate(turned[:views])})
            parts.append(each.reshape(views, -1).mean(axis=0))
        scores.append(np.concatenate(parts))
    np.savetxt(out, np.mean(scores, axis=0), header="score", comments="")


if __name__ == "__main__":
    main(*sys.argv[1:])
