"""COCO, YOLO, Pascal VOC, VGG Image Annotator and OsiriX."""

import json
import math
from dataclasses import astuple
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mammojax.errors import UserError
from mammojax.preparation.runner import prepare_rois
from mammojax.preparation.sources import annotations
from mammojax.preparation.sources.lesions import SHARES, Lesion
from mammojax.preparation.sources.recognise import list_lesions
from tests.prepare import exports
from tests.prepare.downloads import marker_offset, roi_pixels, write_image
from tests.prepare.exports import SHAPE, Mark, mammogram, write_coco, write_text, write_yolo

WRITERS = {
    "coco": write_coco,
    "coco polygons": partial(write_coco, polygons=True),
    "yolo": write_yolo,
    "yolo polygons": partial(write_yolo, polygons=True),
    "voc": exports.write_voc,
    "via": exports.write_via,
    "via table": exports.write_via_table,
    "osirix": exports.write_osirix,
}
EACH_FORMAT = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
quickly = settings(deadline=None, database=None, max_examples=12)


def touch(folder, *names):
    for name in names:
        write_text(folder / name, "")


def listed(source, **options):
    return list_lesions(source, patient_pattern="(.+)", **options).rows


def places(folder, **options):
    return {
        (row.image.relative_to(folder).as_posix(), row.extra.get("split"))
        for row in listed(folder, **options)
    }


@EACH_FORMAT
def test_each_format_centres_its_lesion_from_the_folder_or_the_file(tmp_path, write):
    write_image(tmp_path / "in/a.png", mammogram())
    file = write(tmp_path / "in", [Mark()])
    assert list_lesions(file).rows == list_lesions(tmp_path / "in").rows
    prepared = prepare_rois(tmp_path / "in", tmp_path / "out", preset="lesion", size=32)
    row = prepared.rois[["roi", "label", "lesion_x", "lesion_y"]].to_numpy().tolist()
    assert row == [["a_1", "benign", 150, 100]]
    assert marker_offset(roi_pixels(prepared)) < 0.75


@st.composite
def marks(draw):
    left, top = draw(st.integers(0, 200)), draw(st.integers(0, 260))
    right, bottom = left + draw(st.integers(2, 40)), top + draw(st.integers(2, 40))
    image = draw(st.sampled_from(["a.png", "p 1.2.jpg", "Zoë.tif"]))
    return Mark(image, draw(st.sampled_from(["no", "M", "a & b"])), left, top, right, bottom)


@EACH_FORMAT
@quickly
@given(st.lists(marks(), min_size=1, max_size=5))
def test_any_boxes_come_back(tmp_path_factory, write, written):
    folder = tmp_path_factory.mktemp("export")
    touch(folder, *(mark.image for mark in written))
    write(folder, written)
    labels = {"no": 0, "M": 1, "a & b": 1}
    found = []
    for row in listed(folder, labels=labels):
        box = row.box.scaled(*SHAPE) if row.image_shape == SHARES else row.box
        edges = (box.left, box.top, box.left + box.width, box.top + box.height)
        found.append((row.image.name, row.label, *np.round(edges, 4)))
    assert sorted(found) == sorted((i, labels[name], *edges) for i, name, *edges in written)


@EACH_FORMAT
@settings(quickly, max_examples=25)
@given(
    st.floats(0, 1), st.integers(0, 6), st.sampled_from(["", "-", "nan", "1e999", '"', "[]", "<"])
)
def test_a_damaged_file_gives_finite_boxes_or_a_message(tmp_path_factory, write, at, cut, text):
    folder = tmp_path_factory.mktemp("export")
    touch(folder, "a.png")
    write(folder, [Mark()])
    for path in set(folder.iterdir()) - {folder / "a.png"}:
        start = int(at * len(whole := path.read_text()))
        write_text(path, whole[:start] + text + whole[start + cut :])
    try:
        rows = [row for row in listed(folder) if isinstance(row, Lesion)]
    except UserError:
        return
    assert all(math.isfinite(sum(astuple(row.box))) and row.box.width >= 0 for row in rows)


def test_coco_splits_with_images_of_one_name(tmp_path):
    touch(tmp_path, "train2017/a.png", "val2017/a.png", "masks/test/b.png", "images/test/b.png")
    for split, image in (("train2017", "a.png"), ("val2017", "a.png"), ("test", "D:\\x\\b.png")):
        file = write_coco(tmp_path / "annotations", [Mark(image)], name=f"instances_{split}.json")
    assert places(tmp_path) == {
        ("train2017/a.png", "train"),
        ("val2017/a.png", "val"),
        ("images/test/b.png", "test"),
    }
    assert [row.image for row in listed(file)] == [tmp_path / "images/test/b.png"]
    write_text(file.with_name("all.json"), file.read_text())
    with pytest.raises(UserError, match=r"the same annotation.*--tables"):
        listed(tmp_path)
    assert len(listed(tmp_path, tables=file)) == 1


@pytest.mark.parametrize(
    ("form", "description"),
    [
        ("{}/images/a.png", "train: ../one/images\nval: /home/x/set/two/images\ntest:\n"),
        ("images/{}/a.png", "path: C:\\Users\\x\ntrain: [images/one]\nval: images/two\n"),
        ("images/{}/a.png", "train: one.txt\nval: two.txt\n"),
    ],
)
def test_yolo_splits_are_found_under_another_computers_path(tmp_path, form, description):
    one, two = form.format("one"), form.format("two")
    touch(tmp_path, one, two)
    write_text(tmp_path / "one.txt", f"./{one}\n")
    write_text(tmp_path / "two.txt", f"/content/data/{two}\n")
    write_yolo(tmp_path, [Mark(one), Mark(two)], description=description)
    assert places(tmp_path) == {(one, "train"), (two, "val")}


def test_a_yolo_split_that_is_absent_takes_no_others_place(tmp_path):
    touch(tmp_path, "test/images/a.png")
    write_yolo(tmp_path, [Mark("test/images/a.png")], description="train: ../train/images\n")
    assert places(tmp_path) == {("test/images/a.png", "test")}


def test_yolo_classes_come_from_a_list_and_are_never_guessed(tmp_path):
    touch(tmp_path, "valid/images/a.png", "valid/images/none.png", "valid/labels/none.txt")
    write_yolo(tmp_path, [Mark("valid/images/a.png")]).unlink()
    with pytest.raises(UserError, match="'class 0' is not a label"):
        listed(tmp_path)
    write_text(tmp_path / "valid/labels/classes.txt", "malignant\nbenign\n")
    assert [(row.label, row.extra["split"]) for row in listed(tmp_path)] == [(1, "val")]


def test_voc_as_its_kit_lays_it_out(tmp_path):
    touch(tmp_path, "JPEGImages/a.jpg", "JPEGImages/b.jpg", "SegmentationClass/a.png")
    exports.write_voc(tmp_path / "Annotations", [Mark("a.jpg"), Mark("b.jpg")])
    stale = tmp_path / "Annotations/b.xml"
    write_text(stale, stale.read_text().replace("b.jpg", "a.jpg"))
    write_text(tmp_path / "ImageSets/Main/trainval.txt", "a\nb\n")
    write_text(tmp_path / "ImageSets/Main/val.txt", "b\n")
    assert places(tmp_path) == {("JPEGImages/a.jpg", "train"), ("JPEGImages/b.jpg", "val")}


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ({"name": "rect", "x": 10, "y": 20, "width": 6, "height": 4}, (22, 13, 4, 6)),
        ({"name": "circle", "cx": 150, "cy": 100, "r": 15}, (100.5, 150.5, 30, 30)),
        (
            {"name": "ellipse", "cx": 9, "cy": 9, "rx": 5, "ry": 2, "theta": 1.571},
            (9.5, 9.5, 10, 4),
        ),
        ({"name": "point", "cx": 5, "cy": 6}, (6.5, 5.5, 0, 0)),
    ],
)
def test_via_shapes_in_a_saved_project(tmp_path, shape, box):
    regions = {"0": {"shape_attributes": shape, "region_attributes": {"kind": {"B": True}}}}
    project = {"_via_img_metadata": {"a": {"filename": "a.png", "regions": regions}}}
    (row,) = listed(write_text(tmp_path / "project.json", json.dumps(project)))
    assert astuple(row.box) == pytest.approx(box, abs=1e-3)


BOMB = '<!DOCTYPE a [<!ENTITY b "c">]>'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"version": "5", "shapes": []}', "is a LabelMe file"),
        ("a.json", '[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "detector's results"),
        ("a.json", '{"learning_rate": 1}', "is a JSON file of an unknown kind"),
        ("a.json", '{"images": [{"id": 1', "cannot be read as JSON"),
        ("a.json", '{"images": []}', "COCO .it lacks 'categories'"),
        ("a.xml", "<annotations><image/></annotations>", "is a CVAT export"),
        ("a.xml", f"{BOMB}<annotation>&b;</annotation>", "declares XML entities"),
        ("a.xml", f"{BOMB}<plist><key>Images</key></plist>", "declares XML entities"),
        ("a.txt", "0 0.5 0.5 0.1 0.1", "YOLO labels. Give the export's folder"),
        ("a.pdf", "%PDF-1.4", "is a PDF document"),
        ("a.csv", '{"images": []}', "is a JSON file, not a table"),
    ],
)
def test_a_file_of_the_wrong_kind_is_called_what_it_is(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        listed(write_text(tmp_path / name, text))


def test_an_emptied_file_among_the_annotations_is_named(tmp_path):
    write_text(exports.write_voc(tmp_path, [Mark("a.png"), Mark("b.png")]), "")
    assert "b.xml" in list_lesions(tmp_path).notes[0]


def test_limits_and_choices(tmp_path, monkeypatch):
    touch(tmp_path, "p1_cc.png", "p2_cc.png")
    written = [Mark("p1_cc.png"), Mark("p2_cc.png")]
    write_coco(tmp_path, written)
    with pytest.raises(UserError, match=r"(?s)no 'patient' column.*p2 from \S*p2_cc\.png"):
        list_lesions(tmp_path)
    exports.write_voc(tmp_path, written)
    with pytest.raises(UserError, match="--kind voc or --kind coco"):
        listed(tmp_path)
    assert len(listed(tmp_path, kind="voc")) == 2
    monkeypatch.setattr(annotations, "MAX_JSON_BYTES", 10)
    with pytest.raises(UserError, match="the limit"):
        listed(tmp_path, kind="coco")


@pytest.mark.full
def test_a_real_export_and_its_boxes_as_yolo_and_voc(shared, tmp_path):
    source = shared / "data/cbis-ddsm-coco"
    options = {"preset": "lesion", "join": source / "pathology.csv", "patient_pattern": r"^(\d{5})"}
    coco = prepare_rois(source, tmp_path / "coco", **options)
    assert coco.splits.loc["all"].tolist() == [28, 56, 45]
    content = json.loads((source / "_annotations.coco.json").read_text())
    names = {image["id"]: image["file_name"] for image in content["images"]}
    boxes = [(names[each["image_id"]], *each["bbox"]) for each in content["annotations"]]
    written = [Mark(name, "Mass", x, y, x + w, y + h) for name, x, y, w, h in boxes]
    for kind in ("yolo", "voc"):
        WRITERS[kind](tmp_path / kind, written, (800, 800))
        for name in names.values():
            (tmp_path / kind / name).symlink_to(source / name)
        other = prepare_rois(tmp_path / kind, tmp_path / f"{kind} out", **options)
        columns = ["roi", "patient", "label"]
        assert other.rois[columns].equals(coco.rois[columns])
        for index in range(84):
            np.testing.assert_allclose(roi_pixels(other, index), roi_pixels(coco, index), atol=2)
