import re
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mammojax.data.class_folders import open_class_folders
from mammojax.data.manifest import open_manifest
from mammojax.data.patient_patterns import patients_from_paths, pattern_advice
from mammojax.errors import UserError
from tests.prepare.downloads import write_dicom

FOUR = ["benign/p0_cc.png", "benign/p0_mlo.png", "malignant/p1_cc.png", "malignant/p3_cc.png"]


def build(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (16, 16), np.uint8)
        Image.fromarray(pixels).save(folder / name, "PNG")
    return folder


def proposed(message):
    return shlex.split(re.search(r"pattern=(\S+)\n", str(message))[1])[0]


def test_without_a_pattern_one_is_proposed_and_none_assumed(tmp_path):
    with pytest.raises(UserError, match=r"p0 from benign/p0_mlo\.png") as error:
        open_class_folders(build(tmp_path, FOUR), None)
    table = open_class_folders(tmp_path, proposed(error.value)).table
    assert table[["roi", "patient", "label"]].to_numpy().tolist() == [
        list(row) for row in zip(FOUR, ("p0", "p0", "p1", "p3"), (0, 0, 1, 1), strict=True)
    ]
    assert open_class_folders(tmp_path, "(.+)").table["patient"].tolist() == FOUR


def test_splits_masks_and_other_folders(tmp_path, capsys):
    names = ["Training/Benign Masses/1/a.PNG", "malignant/test/2/a.png", "valid/Cancer/3/a.png"]
    others = ["valid/Cancer/3/a_mask.png", "valid/normal/4/a.png", "__MACOSX/benign/5/a.png"]
    stored = open_class_folders(build(tmp_path, names + others), r"/(\d)/")
    assert stored.table[["patient", "label", "split"]].to_numpy().tolist() == [
        ["1", 0, "train"],
        ["2", 1, "test"],
        ["3", 1, "val"],
    ]
    assert re.search("they are masks.*they are in normal/", capsys.readouterr().err, re.S)
    unlabelled = open_class_folders(tmp_path, None, labelled=False).table
    assert unlabelled["label"].tolist() == ["0", "1", "1", ""]
    assert "patient" not in unlabelled


@pytest.mark.parametrize("folders", [("0", "1", "2"), ("1",), ("A", "B", "M"), ("left", "right")])
def test_folders_that_count_something_else_are_no_classes(tmp_path, folders):
    assert open_class_folders(build(tmp_path, [f"{f}/a.png" for f in folders]), "(.+)") is None


def test_no_picture_is_lost_for_its_suffix(tmp_path):
    write_dicom(tmp_path / "benign/1.2.3", np.ones((4, 4), np.uint16))
    (build(tmp_path, ["benign/a.png"]) / "benign/README").write_text("Notes")
    Image.new("L", (4, 4)).save(tmp_path / "benign/b.bmp")
    stored = open_class_folders(tmp_path, "(.+)")
    assert [stored.read(row).shape for row in (0, 1)] == [(4, 4), (16, 16)]
    with pytest.raises(UserError, match="is a BMP image"):
        stored.read(2)


def test_a_manifest_comes_first_and_may_take_its_patients_from_the_pattern(tmp_path):
    (build(tmp_path, FOUR) / "notes.csv").write_text("case,age\np0,61\n")
    assert len(open_class_folders(tmp_path, r"(p\d)").table) == 4
    (tmp_path / "mine.csv").write_text(f"image,label\n{FOUR[2]},benign\n")
    assert open_class_folders(tmp_path, r"(p\d)") is None
    assert open_manifest(tmp_path / "mine.csv", True, r"(p\d)").table["patient"].tolist() == ["p1"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(p", "no regular expression"), (r"p\d", "no group"), (r"(p0)", "2 of 4.*p1_cc.png")],
)
def test_a_pattern_that_does_not_fit(tmp_path, pattern, message):
    with pytest.raises(UserError, match=message):
        open_class_folders(build(tmp_path, FOUR), pattern)


@settings(deadline=None, database=None, max_examples=40)
@given(
    st.sets(st.integers(0, 999), min_size=2, max_size=6),
    st.sampled_from(
        [
            "benign/{patient:05}_LEFT_{view}.jpg",
            "train/benign/Mass-Training_P_{patient:05}_LEFT_{view}_1.png",
            "benign/{image}_{patient:x}a1_MG_R_{view}_ANON.dcm",
            "benign/case{patient}/{view}.png",
        ]
    ),
)
def test_the_proposed_pattern_groups_usual_names_by_person(people, form):
    views = [(person, view) for person in people for view in ("CC", "MLO")]
    names = [form.format(patient=p, view=v, image=5000 + n) for n, (p, v) in enumerate(views)]
    found = patients_from_paths(names, proposed(pattern_advice(names, "--pattern")), "")
    assert found[::2] == found[1::2]
    assert len(set(found)) == len(people)
