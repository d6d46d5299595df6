"""A mean over replicas with its uncertainty, for any statistic of held-out scores.

Patients are the independent samples. Each replica also has its own luck in training, which shows
as more spread between replicas than their patients explain. It is added as the readers' share is
in the Obuchowski-Rockette model, with Hillis's degrees of freedom. docs/statistics.md gives the
formulas.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

TAIL = 0.025  # Each side of a 95% interval.
THRESHOLD = 0.5  # Where nothing better is known, a score from here up calls a mass malignant.
# Two repeats often agree by chance, and Hillis's formula would then trust them without limit.
_MOST_FREEDOM_OF_TWO = 5
_ROUNDING = 1e-20  # A smaller variance is 0.


@dataclass(frozen=True)
class HeldOut:
    """The held-out cases of one fold, as each of a trial's seeds scored them.

    Under `split.kind=halves`, the two replicas of a seed hold out every ROI between them. One
    `HeldOut` then has all ROIs, each once, and `parts` tells which of the two scored which.
    """

    name: str
    rows: np.ndarray  # [case] rows of data.csv
    positive: np.ndarray  # [case] true for malignant
    patients: np.ndarray  # [case] cluster numbers, from 0
    seeds: np.ndarray  # [seed]
    scores: np.ndarray  # [seed, case]
    threshold: float = THRESHOLD
    parts: np.ndarray | None = None  # [part, seed, case] masks

    @property
    def calls(self) -> np.ndarray:
        """Whether each seed calls each case malignant: [seed, case]."""
        return self.scores >= self.threshold

    def where(self, keep: np.ndarray) -> HeldOut:
        cases = self.rows[keep], self.positive[keep], self.patients[keep]
        parts = None if self.parts is None else self.parts[..., keep]
        return HeldOut(self.name, *cases, self.seeds, self.scores[:, keep], self.threshold, parts)

    def of_seeds(self, keep: np.ndarray | slice) -> HeldOut:
        parts = None if self.parts is None else self.parts[:, keep]
        return replace(self, seeds=self.seeds[keep], scores=self.scores[keep], parts=parts)

    def by_replica(self) -> Iterator[HeldOut]:
        """Pieces in which each row of scores is one model's: each part's seeds in turn."""
        if self.parts is None:
            yield self
            return
        plain = replace(self, parts=None)
        for part, row in np.ndindex(self.parts.shape[:2]):
            yield plain.of_seeds(slice(row, row + 1)).where(self.parts[part, row])

    def scored_by(self, values: np.ndarray) -> HeldOut:
        """The same cases, with each seed's scores taken from `values` [row of data.csv]."""
        return replace(self, scores=np.broadcast_to(values[self.rows], self.scores.shape))

    def patients_in_rarer_class(self) -> int:
        return min(len(np.unique(self.patients[c])) for c in (self.positive, ~self.positive))


# Gives each replica's value [seed], and each case's share of that value's error [seed, case].
Statistic = Callable[[HeldOut], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Estimate:
    """A value and the terms of its error. The terms are linear, so estimates can be subtracted."""

    value: float
    by_patient: np.ndarray  # [patient] the squares sum to the variance over samples of patients
    by_fold: np.ndarray  # [fold] how far each fold lies from the mean
    by_replica: np.ndarray  # [fold, seed] how far each replica lies from its fold
    by_both: np.ndarray  # [seed, patient] the part of `by_replica` that `by_patient` holds already
    seeds: frozenset[int]  # How many seeds the value has, or each side of a difference.
    sample: int = 0  # How many independent cases stand behind a value of exactly 0 or 1.

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(
            self.value - other.value,
            _padded_difference(self.by_patient, other.by_patient),
            _padded_difference(self.by_fold, other.by_fold),
            _padded_difference(self.by_replica, other.by_replica),
            _padded_difference(self.by_both, other.by_both),
            self.seeds | other.seeds,
        )

    def untrained(self) -> Estimate:
        """For what was never trained, such as a radiologist: only patients make its error."""
        return replace(self, seeds=frozenset())

    def _repeats(self) -> Iterator[tuple[float, float, int]]:
        """Each way in which training was repeated.

        It gives the variance of the mean that the repeats show, the part of it that patients
        explain, and its degrees of freedom.
        """
        folds = len(self.by_fold)
        if seeds := min(self.seeds - {1}, default=0):
            explained = np.sum(self.by_both**2)
            yield np.sum(self.by_replica**2), explained, folds * (seeds - 1)
            # A seed's starting weights are the same in all folds, so its luck may be too.
            yield np.sum(self.by_replica.sum(axis=0) ** 2), explained, seeds - 1
        if 1 in self.seeds and folds > 1:
            yield np.sum(self.by_fold**2), np.sum(self.by_patient**2), folds - 1

    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The variance and its degrees of freedom by each of `_repeats`. The widest counts."""
        patients = np.sum(self.by_patient**2)
        errors = [(patients, np.inf)]
        for seen, explained, freedom in self._repeats():
            if seen > _ROUNDING:
                variance = patients + max(seen - explained, 0)
                hillis = freedom * max(variance / seen, 1) ** 2
                errors.append(
                    (variance, min(hillis, _MOST_FREEDOM_OF_TWO if freedom == 1 else 1e9))
                )
        variances, freedoms = np.transpose(errors)
        return variances, freedoms

    @property
    def variance(self) -> float:
        return float(self._errors()[0].max())

    @property
    def margin(self) -> float:
        """Half the width of the symmetric 95% interval."""
        variances, freedoms = self._errors()
        return float(np.max(stdtrit(freedoms, 1 - TAIL) * np.sqrt(variances)))

    def symmetric_interval(self) -> tuple[float, float]:
        """The 95% interval of a value without bounds, such as a difference. NaN if undefined."""
        return self.value - self.margin, self.value + self.margin

    def interval(self) -> tuple[float, float]:
        """The 95% interval of a value in 0..1, symmetric on the logit scale. NaN if undefined."""
        if np.isnan(margin := self.margin):
            return np.nan, np.nan
        if self.value in (0, 1):
            # No error was seen, so the variance is 0. The exact binomial bound still holds.
            bound = TAIL ** (1 / self.sample)
            return (bound, 1.0) if self.value else (0.0, 1 - bound)
        reach = margin / (self.value * (1 - self.value))
        return float(expit(logit(self.value) - reach)), float(expit(logit(self.value) + reach))

    def p_value(self) -> float:
        """The two-sided test that the value, a difference, is 0. NaN without a variance."""
        variances, freedoms = self._errors()
        if not variances.max() > _ROUNDING:
            return 1.0 if self.value == 0 and variances.max() >= 0 else np.nan
        errors = np.sqrt(np.maximum(variances, _ROUNDING))
        return float(np.max(2 * stdtr(freedoms, -abs(self.value) / errors)))


UNDEFINED = Estimate(
    np.nan, np.full(1, np.nan), np.zeros(1), np.zeros((1, 1)), np.zeros((1, 1)), frozenset()
)


def _padded_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.zeros([*map(max, first.shape, second.shape, strict=True)])
    difference[tuple(map(slice, first.shape))] += first
    difference[tuple(map(slice, second.shape))] -= second
    return difference


def estimate(folds: Sequence[HeldOut], statistic: Statistic) -> Estimate:
    """The mean of `statistic` over the replicas in which it is defined, fold by fold."""
    return _mean_of([_terms(fold, statistic) for fold in folds])


def _terms(fold: HeldOut, statistic: Statistic) -> tuple[HeldOut, np.ndarray, np.ndarray]:
    """A seed with several `parts` has their mean, and is dropped if none of them has a value."""
    if fold.parts is None:
        return fold, *statistic(fold)
    values, errors = np.full(fold.parts.shape[:2], np.nan), np.zeros(fold.parts.shape)
    for cell, replica in zip(np.ndindex(values.shape), fold.by_replica(), strict=True):
        (values[cell],), (errors[cell][fold.parts[cell]],) = statistic(replica)
    # A part of a small subgroup may have too few patients for an error. The others then serve.
    whole = ~np.isnan(values + errors.sum(axis=-1))
    counted: np.ndarray = whole if whole.any() else ~np.isnan(values)
    if not (seeds := counted.any(axis=0)).any():
        return fold, values[0], errors[0]
    values[~counted], errors[~counted], counts = 0, 0, counted.sum(axis=0)[seeds]
    means = values.sum(axis=0)[seeds] / counts, errors.sum(axis=0)[seeds] / counts[:, None]
    return fold.of_seeds(seeds), *means


def estimate_jointly(
    folds: Sequence[HeldOut],
    columns: Callable[[HeldOut], tuple[np.ndarray, ...]],
    statistic: Callable[..., tuple[float, np.ndarray]],
) -> Estimate:
    """For what one fold has too few cases for: each seed's `statistic` over all its folds at once.

    `statistic` takes the cases' patients and then each of `columns`, all [case]. It gives a value
    and each case's share of its error. A fold's value is the one that its own cases pull towards.
    """
    values = [np.full(len(fold.seeds), np.nan) for fold in folds]
    errors = [np.zeros(fold.scores.shape) for fold in folds]
    cells = [np.broadcast_arrays(f.scores, f.patients, *columns(f))[1:] for f in folds]
    for seed in {seed for fold in folds for seed in fold.seeds}:
        own = [(i, row) for i, f in enumerate(folds) for row in np.flatnonzero(f.seeds == seed)]
        parts = [[column[row] for column in cells[i]] for i, row in own]
        value, shares = statistic(*map(np.concatenate, zip(*parts, strict=True)))
        ends = np.cumsum([len(folds[i].rows) for i, _ in own])
        for (i, row), share in zip(own, np.split(len(own) * shares, ends[:-1]), strict=True):
            values[i][row], errors[i][row] = value + np.nansum(share), share
    return _mean_of(list(zip(folds, values, errors, strict=True)))


def _mean_of(terms: list[tuple[HeldOut, np.ndarray, np.ndarray]]) -> Estimate:
    terms = [term for term in terms if not np.isnan(term[1]).any()]
    if not terms:
        return UNDEFINED
    everything = np.concatenate([values for _, values, _ in terms])
    mean, replicas = float(everything.mean()), len(everything)
    seeds = 1 + max(fold.seeds.max() for fold, _, _ in terms)
    patients = 1 + max(fold.patients.max() for fold, _, _ in terms)
    by_patient, by_both = np.zeros(patients), np.zeros((seeds, patients))
    by_fold, by_replica = np.zeros(len(terms)), np.zeros((len(terms), seeds))
    for index, (fold, values, errors) in enumerate(terms):
        by_patient += np.bincount(fold.patients, errors.sum(axis=0), patients)
        by_fold[index] = _unbiased(len(terms)) * np.sum(values - mean)
        if (count := len(fold.seeds)) > 1:
            by_replica[index, fold.seeds] = _unbiased(count) * (values - values.mean())
            cells = fold.seeds[:, None], fold.patients
            np.add.at(by_both, cells, _unbiased(count) * (errors - errors.mean(axis=0)))
    return Estimate(
        mean,
        by_patient / replicas,
        by_fold / replicas,
        by_replica / replicas,
        by_both / replicas,
        frozenset([max(len(fold.seeds) for fold, _, _ in terms)]),
        max(1, sum(fold.patients_in_rarer_class() for fold, _, _ in terms)),
    )


def _unbiased(count: int) -> float:
    """Scales deviations from the mean of `count` values, so that their squares are unbiased."""
    return np.sqrt(count / (count - 1)) if count > 1 else 0.0


def cluster_scale(patients: np.ndarray) -> float:
    """`_unbiased` for the distinct `patients`. One patient gives no variance at all."""
    return _unbiased(len(np.unique(patients))) or np.nan


def mean_and_errors(
    values: np.ndarray, among: np.ndarray, patients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `values` [seed, case] over the cases `among`, as a `Statistic` returns it."""
    cases = among.sum()
    mean = values[:, among].mean(axis=1) if cases else np.full(len(values), np.nan)
    return mean, (values - mean[:, None]) * among * cluster_scale(patients[among]) / max(cases, 1)


def proportion(
    folds: Sequence[HeldOut], events: Callable[[HeldOut], tuple[np.ndarray, np.ndarray]]
) -> Estimate:
    """A share over all folds. `events` gives which cases count, and among which: [seed, case]."""
    samples = []

    def share(patients: np.ndarray, hit: np.ndarray, among: np.ndarray) -> tuple[float, np.ndarray]:
        samples.append(len(np.unique(patients[among])))
        mean, errors = mean_and_errors(hit[None], among, patients)
        return mean[0], errors[0]

    result = estimate_jointly(folds, events, share)
    return replace(result, sample=max(1, min(samples, default=1)))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. A NaN stays NaN and is not counted as a test."""
    tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:tests]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1)).clip(max=1)
    return adjusted
