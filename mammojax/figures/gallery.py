"""`gallery.html`: the one page that shows ROIs and their ids.

To add to it, write a function that returns a `Section`, and list it in `write_gallery`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mammojax.analysis.audit import audit_labels, held_out_scores
from mammojax.analysis.study import Study
from mammojax.analysis.trials import TrialResult
from mammojax.data.census import blanks, copy_sets, describe_copies
from mammojax.figures.pages import embedded, write_page
from mammojax.figures.pictures import roi_png
from mammojax.results import Results

Shuffled = Callable[[str, np.ndarray], np.ndarray]  # (`fixed` or `random`, rows) -> their pixels
# A trial and rows of its `held_out_scores` -> a heat map for each row, and a sentence about them.
Explain = Callable[[TrialResult, pd.DataFrame], tuple[dict[int, np.ndarray], str]]
CASES = 6  # In a row of the page.
_MOST_SETS = 24
_LARGEST_SIDE = 256
_CLASSES = {1: "malignant", 0: "benign"}


@dataclass(frozen=True)
class Picture:
    address: str
    caption: Sequence[str]


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    rows: dict[str, list[Picture]]


def write_gallery(
    results: Results | Study,
    workdir: str | Path,
    pixels: np.ndarray,
    shuffled: Shuffled | None = None,
    explain: Explain | None = None,
) -> None:
    """`pixels` is [roi, size, size] in the order of `results.data`."""
    study = results if isinstance(results, Study) else Study(results)
    results = study.results
    sections = [
        examples(results.data, pixels, shuffled),
        confident_cases(study, pixels, explain),
        doubtful_labels(study, pixels),
        memorised(study, pixels),
        copies(results.data, pixels),
    ]
    write_page(
        Path(workdir) / "gallery.html",
        config=results.config,
        synthetic=results.synthetic,
        sections=[section for section in sections if section],
    )


def picture(pixels: np.ndarray, *caption: str, heat: np.ndarray | None = None) -> Picture:
    return Picture(embedded(roi_png(pixels, heat, _LARGEST_SIDE)), caption)


def examples(data: pd.DataFrame, pixels: np.ndarray, shuffled: Shuffled | None) -> Section:
    """Two masses of each class (Tsochatzidis's Figure 5) and their shuffles (Samala's Figure 2)."""
    chosen = data.drop_duplicates(["label", "group"]).groupby("label").head(2)
    chosen = chosen.sort_values("label", ascending=False, kind="stable")
    indices = chosen.index.to_numpy()
    versions = {"Network input": pixels[indices]}
    note = "Two malignant and two benign masses."
    if shuffled:
        versions["Fixed shuffle: one permutation for all ROIs"] = shuffled("fixed", indices)
        versions["Random shuffle: a permutation for each ROI"] = shuffled("random", indices)
        note += " Only training ROIs are shuffled. After Samala's Figure 2."
    captions = list(zip(chosen["label"].map(_CLASSES), chosen["roi"], strict=True))
    rows = {
        title: [picture(image, *caption) for image, caption in zip(images, captions, strict=True)]
        for title, images in versions.items()
    }
    return Section("Examples", note, rows)


def confident_cases(
    study: Study, pixels: np.ndarray, explain: Explain | None = None
) -> Section | None:
    """The held-out ROIs that the leading trial is surest of, right and wrong."""
    if not study.lead:
        return None
    cases = held_out_scores(study.results.data, study.lead)
    surest = {}
    for label, call in ((1, 0), (0, 1), (1, 1), (0, 0)):
        alike = cases[(cases["label"] == label) & (cases["call"] == call)]
        title = (
            f"{'Right' if label == call else 'Wrong'}: {_CLASSES[label]}, called {_CLASSES[call]}"
        )
        surest[title] = alike.sort_values("score", ascending=not call, kind="stable").head(CASES)
    heat, about = explain(study.lead, pd.concat(surest.values())) if explain else ({}, "")
    rows = {}
    for title, shown in surest.items():
        captions = {row: (f"score {case.score:.3f}", case.roi) for row, case in shown.iterrows()}
        rows[title] = [picture(pixels[row], *caption) for row, caption in captions.items()]
        if heated := [picture(pixels[row], heat=heat[row]) for row in captions if row in heat]:
            rows[f"Grad-CAM. {title}"] = heated
    note = (
        f"Held-out scores of the trial {study.lead.label}, averaged over seeds, the surest first."
    )
    return Section("Most confident cases", f"{note} {about}", rows)


def doubtful_labels(study: Study, pixels: np.ndarray) -> Section | None:
    if not study.lead:
        return None
    audit = audit_labels(study.results.data, study.lead).query("doubt > 0.5")
    rows = {
        f"Labelled {name}": [
            picture(pixels[row], f"doubt {case.doubt:.3f}", case.roi)
            for row, case in audit[audit["label"] == label].head(2 * CASES).iterrows()
        ]
        for label, name in _CLASSES.items()
    }
    note = (
        "The labels that the held-out scores of a lesion's views contradict most; label_audit.csv "
        "ranks them all. Most are hard cases: check them against the records, and drop none unseen."
    )
    return Section("Doubtful labels", note, rows)


def memorised(study: Study, pixels: np.ndarray) -> Section | None:
    if not (trial := study.freest):
        return None
    cases = study.results.data[["roi", "label"]].join(study.memorisation[trial].by_roi)
    # Many ROIs tie. The epoch of learning tells them apart, and puts the easy ones last.
    cases = cases.dropna(subset="memorisation").sort_values(
        ["memorisation", "consistency", "learnt_epoch"], ascending=[False, True, False]
    )
    least = cases[::-1].sort_values("memorisation", key=abs, kind="stable")
    rows = {
        f"{title} memorised, labelled {name}": [
            picture(pixels[row], f"{case.memorisation:z.2f} ± {case.memorisation_se:.2f}", case.roi)
            for row, case in ranked[ranked["label"] == label].head(CASES).iterrows()
        ]
        for title, ranked in (("Most", cases), ("Least", least))
        for label, name in _CLASSES.items()
    }
    note = (
        f"Memorisation in the trial {trial.label}, with its standard error. At 1, a mass is called "
        "right only by replicas that were trained on it: it is unusual, or its label is wrong. At "
        "0, training on it makes no difference. memorisation.csv ranks them all."
    )
    return Section("Memorised masses", note, rows)


def copies(data: pd.DataFrame, pixels: np.ndarray) -> Section | None:
    """Sets of copies, those with both labels or several patients first, and blank ROIs."""

    def shown(rows: pd.DataFrame) -> list[Picture]:
        return [
            picture(pixels[row], _CLASSES[case.label], case.roi, f"patient {case.patient}")
            for row, case in rows.head(2 * CASES).iterrows()
        ]

    sets = copy_sets(data)
    members = data.loc[sets.index].groupby(sets, sort=False)
    kinds = members[["label", "patient"]].nunique()
    worst = kinds.sort_values(["label", "patient"], ascending=False, kind="stable").head(_MOST_SETS)
    rows = {
        f"Set {name}{', with both labels' * (labels > 1)}": shown(members.get_group(name))
        for name, labels in worst["label"].items()
    }
    if blanks(data).any():
        rows["Blank"] = shown(data[blanks(data)])
    note = f"{describe_copies(data)} Up to {_MOST_SETS} sets are shown, and data.csv numbers all."
    return Section("Copies and blanks", note, rows) if rows else None
