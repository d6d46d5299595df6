import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from mammojax.config.defaults import default_config
from mammojax.data.patients import patient_groups
from mammojax.data.pictures import Pictures
from mammojax.data.rois import Rois, load_rois
from mammojax.data.splits import halves, make_folds, set_aside_validation
from mammojax.errors import UserError
from mammojax.study.provenance import report_data


def rois_of(patients, labels, pictures=None, **columns):
    ids = [f"r{row:03d}" for row in range(len(labels))]
    table = pd.DataFrame({"roi": ids, "patient": list(patients), "label": labels, **columns})
    pixels = np.zeros((len(ids), 1, 1), np.float32)
    known = Pictures.allocate(len(ids))
    known.hashes[:], known.greys[:, 2] = list(pictures or ids), 1
    return Rois(table, pixels, known, False, None, "", "cases.csv")


def folds_of(rois, **keys):
    split = default_config().split
    split.update(keys)
    return make_folds(rois, split)


def phantoms(patients):
    data = default_config().data
    data.update(phantom_patients=patients, size=4)
    return load_rois(data, 4)


@settings(max_examples=150, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 15), st.integers(0, 1), st.integers(0, 60)),
        min_size=8,
        max_size=40,
    ),
    count=st.integers(2, 4),
    seed=st.integers(0, 9),
)
def test_cross_validation_never_leaks_and_refuses_only_the_impossible(rows, count, seed):
    patient, label, picture = np.array(rows).T
    rois = rois_of(patient.astype(str), label, picture.astype(str).tolist())
    _, group = connected_components((patient == patient[:, None]) | (picture == picture[:, None]))
    ours = patient_groups(rois)
    np.testing.assert_array_equal(ours == ours[:, None], group == group[:, None])

    if min(len(set(group[label == c])) for c in (0, 1)) < count:
        with pytest.raises(UserError, match="Too few"):
            folds_of(rois, folds=count, seed=seed)
        return
    folds = folds_of(rois, folds=count, seed=seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(rows)))
    for fold in folds:
        sides = [fold.train] if count == 2 else set_aside_validation(rois, fold, 0.2, seed)
        sides = [*sides, fold.test]
        assert sorted(np.concatenate(sides)) == list(range(len(rows)))
        assert sum(len(set(group[side])) for side in sides) == len(set(group))
        assert all(set(label[side]) == {0, 1} for side in sides)


def test_folds_are_the_same_in_every_release_and_row_order():
    patients, labels = np.array(list("aabcdeefghijkl")), np.array([0, 1, 0, 1, 0, 1, 1] * 2)

    def held_out(order, seed=0):
        folds = folds_of(rois_of(patients[order], labels[order]), folds=3, seed=seed)
        return ["".join(sorted(set(patients[order][fold.test]))) for fold in folds]

    rows = np.arange(len(labels))
    assert held_out(rows) == held_out(rows[::-1]) == ["acdg", "efh", "bijkl"]
    assert held_out(rows, seed=1) != held_out(rows)


def test_folds_and_validation_are_stratified():
    random = np.random.default_rng(0)
    patient = random.integers(0, 400, 1000)
    label = (patient % 4 == 0).astype(int)
    rois = rois_of(patient.astype(str), label)
    folds = folds_of(rois)
    assert np.ptp([np.bincount(label[fold.test]) for fold in folds], axis=0).max() <= 1
    _, validation = set_aside_validation(rois, folds[0], 0.2, 0)
    shares = np.bincount(label[validation]) / np.bincount(label[folds[0].train])
    np.testing.assert_allclose(shares, 0.2, atol=0.01)
    assert set(validation) != set(set_aside_validation(rois, folds[0], 0.2, 1)[1])


def test_ids_typed_differently_are_one_patient(capsys):
    patients = ["P 1", "p1", "P\xa01\u200b", "007", "7", "7.0", "Zoe\u0308", "Zo\xeb"]
    rois = rois_of(patients, [0, 0, 0, 0, 1, 1, 1, 1])
    assert patient_groups(rois).tolist() == [2, 2, 2, 0, 1, 1, 3, 3]
    report_data(rois, folds_of(rois, folds=2))
    assert "count as one patient" in capsys.readouterr().err


def test_ids_that_name_an_image_are_its_patient():
    views = ["Mass-Test_P_00016_LEFT_CC", "Mass-Test_P_00016_RIGHT_MLO_1", "7 RCC", "7_mlo", "7"]
    others = ["H1_CC_12", "H1_CC_13", "McCC", "Mc"]
    groups = patient_groups(rois_of([*views, *others], [0] * 9))
    assert pd.factorize(groups)[0].tolist() == [0, 0, 1, 1, 1, 2, 3, 4, 5]


def test_repeated_pictures_are_reported(capsys):
    rois = rois_of("abcdeff", [0, 1, 0, 1, 0, 1, 1], "xxpqryy")
    report_data(rois, folds_of(rois, folds=2))
    report = capsys.readouterr().err
    assert "Pictures with copies: 2, in 4 ROIs, such as 'r000' and 'r001'" in report
    assert "several patient ids: 1. With both labels: 1. No copies cross" in report


def test_holdout():
    sides = ["Train", "training", "val", "TEST", "test."]
    (fold,) = folds_of(rois_of("abcde", [0, 1, 0, 0, 1], split=sides), kind="holdout")
    assert (fold.name, list(fold.train), list(fold.test)) == ("0", [0, 1, 2], [3, 4])


def test_own_folds():
    rois = rois_of("abcd", [0, 1, 0, 1], study_site=["Site 10", "site 10", "Site 2", "Site 2"])
    folds = folds_of(rois, kind="column", column="Study Site")
    assert [(fold.name, list(fold.test)) for fold in folds] == [
        ("Site 2", [2, 3]),
        ("Site 10", [0, 1]),
    ]


@pytest.mark.parametrize("kind", ["holdout", "column"])
@pytest.mark.parametrize(
    ("patients", "pictures", "labels", "message"),
    [
        ("abad", "pqrs", [0, 1, 0, 1], "same patient on both sides: ROI 'r000'.*ROI 'r002'"),
        ("abcB", "pqrs", [0, 1, 0, 1], "same patient on both sides.*'b'.*'B'"),
        ("abcd", "pqrp", [0, 1, 0, 1], "same picture on both sides: ROI 'r000'.*ROI 'r003'"),
        ("abcd", "pqrs", [0, 1, 0, 0], "held-out side .* no malignant patient"),
        ("abcd", "pqrs", [1, 1, 0, 1], "training side .* no benign patient"),
    ],
)
def test_bad_given_splits(kind, patients, pictures, labels, message):
    rois = rois_of(patients, labels, pictures, split=["train", "train", "test", "test"])
    with pytest.raises(UserError, match=message):
        folds_of(rois, kind=kind, column="split")


@pytest.mark.parametrize(
    ("sides", "keys", "message"),
    [
        ("train,train,test,", {"kind": "holdout"}, "'r003' has an empty split cell"),
        ("train,train,test,dev", {"kind": "holdout"}, "'r003' has the split 'dev'"),
        ("train,train,val,val", {"kind": "holdout"}, "Mark some rows train and others test"),
        ("a,a,A,A", {"kind": "column", "column": "split"}, "one value"),
        ("a,a,b,b", {"kind": "column"}, "needs a 'fold' column"),
        ("a,a,b,b", {"folds": 3}, "Too few benign patients.*needs 3, and there are 2"),
    ],
)
def test_bad_split_settings(sides, keys, message):
    with pytest.raises(UserError, match=message):
        folds_of(rois_of("abcd", [0, 1, 0, 1], split=sides.split(",")), **keys)


def test_bad_validation():
    rois = rois_of("abcd", [0, 1, 0, 1])
    fold = folds_of(rois, folds=2)[0]
    with pytest.raises(UserError, match=r"train\.stop=early needs 2"):
        set_aside_validation(rois, fold, 0.2, 0)


@pytest.mark.parametrize(("kind", "count"), [("cv", 2), ("holdout", 1), ("column", 4)])
def test_a_dozen_phantom_patients_split_in_every_way(kind, count):
    rois = phantoms(12)
    folds = folds_of(rois, kind=kind, folds=2)
    assert len(folds) == count
    assert all(map(len, set_aside_validation(rois, folds[0], 0.2, 0)))


@settings(max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 1), st.integers(0, 60)), min_size=8))
def test_halves_never_leak_and_refuse_only_the_impossible(rows):
    patient, label, picture = np.array(rows).T
    rois = rois_of(patient.astype(str), label, picture.astype(str).tolist())
    _, group = connected_components((patient == patient[:, None]) | (picture == picture[:, None]))
    if min(len(set(group[label == c])) for c in (0, 1)) < 2:
        with pytest.raises(UserError, match="Too few"):
            folds_of(rois, kind="halves")
        return
    for first, second in halves(rois, default_config().split, range(3)):
        assert (first.train.tolist(), first.test.tolist()) == (
            list(second.test),
            list(second.train),
        )
        one, other = set(group[first.train]), set(group[first.test])
        assert not one & other
        assert len(first.train) + len(first.test) == len(rows)
        assert abs(len(one) - len(other)) <= 1
        assert set(label[first.train]) == set(label[first.test]) == {0, 1}


def test_halves_tie_no_two_patients_together_whatever_their_size():
    patients = np.repeat(range(20), np.arange(20) + 1)
    rois, split = rois_of(patients.astype(str), patients % 2), default_config().split
    sides = [np.isin(range(20), patients[f.test]) for f, _ in halves(rois, split, range(200))]
    assert np.abs(np.corrcoef(np.transpose(sides)) - np.eye(20)).max() < 0.4
