"""Manifests, phantoms and TFDS folders, through `load_rois`."""

import json
import socket
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mammojax.config.defaults import default_config
from mammojax.data import manifest as manifests
from mammojax.data.phantoms import write_phantoms
from mammojax.data.rois import load_rois, read_rois
from mammojax.data.tfds import export_tfds
from mammojax.errors import UserError

HEADER = "image,label,patient,split,Mass Shape"
ROWS = ["in/2.png,M,7,train,=oval", "in/0.png,benign,007,train,N/A", "in/1.png,1,NA,test,"]


def load(path=None, **keys):
    data = default_config().data
    data.update(keys, path=path and str(path))
    return load_rois(data, default_size=20)


def picture(number, shape=(8, 8)):
    return np.random.default_rng(number).integers(0, 65536, shape).astype(np.uint16)


def write(folder, rows=ROWS, header=HEADER, name="manifest.csv", shapes=((8, 8),) * 3):
    (folder / "in").mkdir(parents=True, exist_ok=True)
    for number, shape in enumerate(shapes):
        Image.fromarray(picture(number, shape)).save(folder / f"in/{number}.png")
    (folder / name).write_text("\n".join([header, *rows]))
    return folder


def numbered(folder, shapes):
    return write(folder, [f"in/{i}.png,B,{i}" for i in range(len(shapes))], shapes=shapes)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.table, other.table)
    np.testing.assert_array_equal(one.pixels, other.pixels)
    np.testing.assert_array_equal(one.pictures.hashes, other.pictures.hashes)
    assert (one.identity, one.preparation) == (other.identity, other.preparation)


def test_manifest(tmp_path):
    rois = load(write(tmp_path), intensity="raw")
    assert rois.table[["roi", "patient", "label", "mass_shape"]].to_numpy().tolist() == [
        ["in/0.png", "007", 0, "N/A"],
        ["in/1.png", "NA", 1, ""],
        ["in/2.png", "7", 1, "=oval"],
    ]
    np.testing.assert_array_equal(rois.pixels, [picture(i) for i in range(3)])
    assert (rois.pixels.dtype, rois.synthetic, rois.preparation) == (np.float32, False, None)


def test_row_order_folder_and_backslashes_play_no_part(tmp_path):
    rows = [*ROWS, "in/0.png,B,8,test,"]  # One image under two patients.
    typed = [row.replace("in/", "in\\") for row in reversed(rows)]
    rois = load(write(tmp_path / "a", rows))
    assert_same(rois, load(write(tmp_path / "b", typed, name="Cases.CSV")))
    assert list(rois.table["roi"][:2]) == ["in/0.png", "in/0.png#2"]


def test_identity_follows_the_data_and_not_the_settings(tmp_path):
    identity = load(write(tmp_path)).identity
    assert identity == "117d82a4039fed667aebfa9e"  # Stored workdirs hold it: it must never change.
    assert load(tmp_path, size=12, intensity="raw").identity == identity
    Image.fromarray(picture(0)).save(tmp_path / "in/0.png", "tiff")
    assert load(tmp_path).identity == identity
    Image.fromarray(picture(0) ^ 1).save(tmp_path / "in/0.png")
    assert load(tmp_path).identity != identity
    for row in ("in/2.png,B,7", "in/2.png,M,8"):
        assert load(write(tmp_path, [row, *ROWS[1:]])).identity != identity


@pytest.mark.parametrize("odd_one", [0, 1, 19])
@pytest.mark.parametrize("shape", [(9, 9), (8, 9)])
def test_one_odd_shape_anywhere_gives_the_default_size(tmp_path, odd_one, shape):
    numbered(tmp_path, [shape if i == odd_one else (8, 8) for i in range(20)])
    assert load(tmp_path).pixels.shape == (20, 20, 20)


def test_an_input_depends_on_no_other_roi(tmp_path):
    alone = load(write(tmp_path / "a", ROWS[1:2]), size=12)
    np.testing.assert_array_equal(alone.pixels[0], load(write(tmp_path), size=12).pixels[0])


def test_memory_stays_near_the_final_array(tmp_path):
    write(tmp_path, [f"in/0.png,B,{i}" for i in range(200)], shapes=[(256, 256)])
    tracemalloc.start()
    pixels = load(tmp_path).pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * pixels.nbytes


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("in/9.png,B,1", r"row 5: the image .*9\.png is missing"),
        ("manifest.csv,B,1", r"row 5: .*manifest\.csv is not a PNG"),
        ("in/0.png,BI-RADS 4,1", "row 5: 'BI-RADS 4' is not a label"),
        ("in/0.png,B, ", "row 5: the patient cell is empty"),
        ("in/0.png,B,#N/A", "row 5: the patient cell is #N/A"),
        (",B,1", "row 5: the image cell is empty"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        load(write(tmp_path, [*ROWS, row]))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("image,label,patient,roi,shape", "rows 2 and 3 have the same roi, 'train'"),
        ("image,label,case,split,shape", "no 'patient' column"),
    ],
)
def test_bad_columns_are_named(tmp_path, header, message):
    with pytest.raises(UserError, match=message):
        load(write(tmp_path, header=header))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"size": 10**6}, "smaller data.size"),
        ({"intensity": "dpeth"}, "Valid: depth, roi"),
    ],
)
def test_bad_settings(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        load(write(tmp_path), **keys)


def test_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(manifests, "MAX_ROIS", 2)
    with pytest.raises(UserError, match="3 rows, over the limit of 2"):
        load(write(tmp_path))


def test_finding_the_manifest(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        load(tmp_path / "typo")
    with pytest.raises(UserError, match="holds no manifest"):
        load(tmp_path)
    write(tmp_path, name="cases.csv")
    (tmp_path / "~$cases.xlsx").touch()
    assert load(tmp_path).source.endswith("cases.csv")
    (tmp_path / "skipped.csv").touch()
    with pytest.raises(UserError, match=r"several tables: cases\.csv, skipped\.csv"):
        load(tmp_path)
    assert load(write(tmp_path, name="rois.csv")).source.endswith("rois.csv")


def test_preparation_record(tmp_path):
    record = write(tmp_path) / "prepare.json"
    record.write_text('{"format": 1, "settings": {"preset": "samala"}}')
    assert load(tmp_path).preparation["settings"] == {"preset": "samala"}
    for content, message in (('{"format": 2}', "later mammojax"), ("{", "damaged")):
        record.write_text(content)
        with pytest.raises(UserError, match=message):
            load(tmp_path)


def test_unlabelled_manifest(tmp_path):
    rois = read_rois(write(tmp_path, ["in/1.png", "in/0.png"], "Image"), labelled=False)
    assert list(rois.table["roi"]) == ["in/0.png", "in/1.png"]
    np.testing.assert_array_equal(rois.pixels, load(write(tmp_path)).pixels[:2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"filename,label\nin/0.png,B\n", "no 'image' column"),
        ("image,patient\nin/0.png,M\xfcller\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_unreadable_manifest_is_not_passed_over_for_the_folders_images(
    tmp_path, content, message
):
    (write(tmp_path, name="cases.csv") / "cases.csv").write_bytes(content)
    (tmp_path / "scores.csv").write_text("roi,score,trained_on\na,0.5,False\n")
    with pytest.raises(UserError, match=message):
        read_rois(tmp_path, labelled=False)


def test_real_masses(shared):
    rois = load(shared / "data/cbis-ddsm-masses")
    assert rois.pixels.shape == (1696, 128, 128)
    assert (rois.table["label"].sum(), rois.table["patient"].nunique()) == (784, 892)


def test_phantoms_are_one_picture_at_any_size_and_count():
    small, large = load(phantom_patients=12), load(phantom_patients=12, size=128)
    assert small.synthetic and small.pixels.shape == (24, 64, 64)
    assert small.identity == large.identity == "e65b93e34950516d22649893"
    assert small.table["roi"].is_monotonic_increasing
    assert set(small.table["patient"].value_counts()) == {2}
    halved = large.pixels.reshape(24, 64, 2, 64, 2).mean((2, 4))
    assert np.corrcoef(halved.ravel(), small.pixels.ravel())[0, 1] > 0.99
    np.testing.assert_array_equal(load(phantom_patients=20).pixels[:24], small.pixels)


def test_written_phantoms_are_the_same_pictures_stay_synthetic_and_overwrite_nothing(tmp_path):
    manifest = write_phantoms(tmp_path, patients=4, first=8)
    manifest.write_text(edited := manifest.read_text().replace("density", "acr"))
    assert write_phantoms(tmp_path, patients=4, first=8).read_text() == edited
    written, drawn = (
        load(path=str(tmp_path), intensity="raw"),
        load(phantom_patients=12, intensity="raw"),
    )
    np.testing.assert_allclose(written.pixels, drawn.pixels[16:], atol=0.5)
    assert written.table["label"].tolist() == drawn.table["label"][16:].tolist()
    assert written.synthetic
    with pytest.raises(UserError, match="holds other files"):
        write_phantoms(tmp_path, patients=5, first=8)


def test_phantom_masses_lie_where_the_table_says():
    rois = load(phantom_patients=20)
    x, y, radius = (
        rois.table[["mass_x", "mass_y", "mass_radius"]].to_numpy(float).T[..., None, None]
    )
    axis = (np.arange(64) + 0.5) / 64
    inside = np.hypot(axis - x, axis[:, None] - y) < radius
    contrast = rois.pixels.mean((1, 2), where=inside) - rois.pixels.mean((1, 2), where=~inside)
    assert contrast.min() > 40
    assert np.ptp(x) > 0.3 and np.ptp(y) > 0.3


@pytest.mark.full
def test_phantoms_are_learnable_and_not_trivial():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    rois = load()
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        features = network((torch.tensor(rois.pixels)[:, None].repeat(1, 3, 1, 1) - 115) / 57)
    folds = PredefinedSplit(rois.table["fold"].astype(int))
    head, labels = LogisticRegression(alpha=10, max_iter=500), rois.table["label"]
    auc = cross_val_score(head, features.numpy(), labels, cv=folds, scoring="roc_auc").mean()
    assert 0.8 < auc < 0.9


@pytest.fixture
def tfds(monkeypatch):
    def refuse(*_):
        pytest.fail("TFDS opened a connection")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    pytest.importorskip("array_record")
    return pytest.importorskip("tensorflow_datasets")


@pytest.mark.parametrize("shapes", [[(8, 8)] * 3, [(8, 8), (5, 9), (12, 7)]])
def test_tfds_gives_the_same_rois(tmp_path, tfds, shapes):
    source = write(tmp_path / "prepared", shapes=shapes)
    (source / "prepare.json").write_text('{"format": 1, "settings": {"window": 256}}')
    folder = export_tfds(source, tmp_path / "out")
    for path in (folder, tmp_path / "out"):
        assert_same(load(path), load(source))

    (example,) = tfds.builder_from_directory(folder).as_data_source(split="test")
    assert (example["patient"], example["label"]) == (b"NA", 1)
    np.testing.assert_array_equal(example["image"], picture(1, shapes[1]))
    assert "tensorflow" not in sys.modules


def test_tfds_keeps_mixed_depths_and_needs_no_split(tmp_path, tfds):
    write(tmp_path, [row.rsplit(",", 2)[0] for row in ROWS], "image,label,patient")
    Image.fromarray(picture(0).astype(np.float32) / -3).save(tmp_path / "in/0.png", "tiff")
    assert_same(load(export_tfds(tmp_path, tmp_path / "out")), load(tmp_path))


def test_tfds_refusals(tmp_path, tfds):
    folder = export_tfds(write(tmp_path), tmp_path / "out")
    with pytest.raises(UserError, match="already holds a data set"):
        export_tfds(tmp_path, tmp_path / "out")
    shard = next(folder.glob("*train.array_record*"))
    whole = shard.read_bytes()
    for content in (whole[:200] + bytes(50) + whole[250:], whole[:500], None):
        shard.write_bytes(content) if content else shard.unlink()
        with pytest.raises(UserError, match="damaged or incomplete"):
            load(folder)
    for record, message in (({"mammojax": {"format": 2}}, "later mammojax"), ({}, "did not write")):
        (folder / "metadata.json").write_text(json.dumps(record))
        with pytest.raises(UserError, match=message):
            load(folder)


def test_tfds_missing_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(UserError, match=r"\.\[tfds\]"):
        export_tfds(write(tmp_path), tmp_path / "out")
