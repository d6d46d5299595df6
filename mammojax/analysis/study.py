"""What every figure and table is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mammojax.analysis.decisions import Rule, fitted_rule, unfitted_rule
from mammojax.analysis.disclosure import FEWEST_PATIENTS, letters, printable
from mammojax.analysis.flow import CaseCount, count_of, listed_counts
from mammojax.analysis.intervals import HeldOut
from mammojax.analysis.memorisation import Memorisation, memorisation_of
from mammojax.analysis.options import Options, stored_options
from mammojax.analysis.rates import choose_rates
from mammojax.analysis.readers import Reading, compare_with_reader, read_ratings
from mammojax.analysis.selection import Selection, members_by_fold, select_by_inner_folds
from mammojax.analysis.shortcuts import Shortcut, shortcuts
from mammojax.analysis.subgroups import MOST_LEVELS, Subgroups, manifest_columns, subgroups
from mammojax.analysis.summary import defined, measures
from mammojax.analysis.trials import TrialResult, ensemble_of, grouped, split_trials
from mammojax.config.settings import Settings
from mammojax.data.tables import column_name
from mammojax.errors import unknown
from mammojax.results import FORMAT, Results

MOST_PLOTTED = 64  # More trials than this would not fit a figure of any sensible height.
_SITE_COLUMNS = ("source", "site", "hospital", "centre", "center", "institution")


class Sites(NamedTuple):
    column: str
    title: str
    members: dict[str, np.ndarray]  # By printed name: a mask over data.csv.


@dataclass(frozen=True, eq=False)
class Study:
    """A run's results, with the analyses that several figures and tables share."""

    results: Results
    asked: Options | None = None  # In place of the options in the run's config.

    @cached_property
    def options(self) -> Options:
        return self.asked or stored_options(self.results)

    @property
    def paper(self) -> str:
        return self.results.config["paper"]

    @cached_property
    def all_trials(self) -> list[TrialResult]:
        return list(map(self._with_thresholds, split_trials(self.results)))

    @cached_property
    def trials(self) -> list[TrialResult]:
        """The trials to present. In Tsochatzidis's studies, a search over rates counts as one."""
        return choose_rates(self.all_trials) if self.paper == "tsochatzidis" else self.all_trials

    @cached_property
    def scored(self) -> list[TrialResult]:
        return [trial for trial in self.trials if trial.folds]

    @property
    def plotted(self) -> list[TrialResult]:
        return self.scored[:MOST_PLOTTED]

    @cached_property
    def ensemble(self) -> TrialResult | None:
        ensemble = ensemble_of(self.results, self.all_trials)
        return ensemble and self._with_thresholds(ensemble)

    def with_ensemble(self, trials: list[TrialResult]) -> list[TrialResult]:
        """For what needs only held-out scores."""
        return [self.ensemble, *trials] if self.ensemble else trials

    def members(self, trial: TrialResult) -> list[TrialResult]:
        """The trials whose scores are averaged in `trial`: only itself, but for the ensemble."""
        if trial is not self.ensemble:
            return [trial]
        return [t for t in self.all_trials if any(t.name in f for f in self.fold_members.values())]

    @cached_property
    def fold_members(self) -> dict[str, list[str]]:
        """The names of the ensemble's members in each fold."""
        return members_by_fold(self.results.config, self.results.inner_scores)

    @property
    def chooses_members(self) -> bool:
        return bool(self.results.config.get("ensemble_size"))

    def named(self, name: str) -> TrialResult:
        trials = {trial.name: trial for trial in self.with_ensemble(self.all_trials)}
        if name not in trials:
            raise unknown("trial", name, trials)
        return trials[name]

    @cached_property
    def selections(self) -> list[Selection]:
        inner = None if self.chooses_members else self.results.inner
        return select_by_inner_folds(self.all_trials, inner)

    @property
    def lead(self) -> TrialResult | None:
        """The trial that stands for the run where one must. No score chooses it."""
        ranks = {t: (not t.trained, not t.clean, t.from_scratch) for t in self.scored}
        return self.ensemble or min(ranks, key=ranks.__getitem__, default=None)

    @property
    def freest(self) -> TrialResult | None:
        """The trial that stands for a study of memorisation: the one with least frozen."""
        trained = (trial for trial in self.memorisation if trial.trained)
        ranks = {t: (t is not self.ensemble, not t.clean, t.spec["frozen_stages"]) for t in trained}
        return min(ranks, key=ranks.__getitem__, default=None)

    @cached_property
    def about_weights(self) -> bool:
        """Whether the study asks how far weights move: Samala's, a ladder, or a corruption."""
        depths = grouped(self.all_trials, lambda trial: trial.family).values()
        corrupted = not all(trial.clean for trial in self.all_trials)
        return self.paper == "samala" or corrupted or any(len(each) > 1 for each in depths)

    @cached_property
    def _inner_scores(self) -> dict[tuple[str, str], pd.DataFrame]:
        inner = self.results.inner_scores
        return {} if inner is None else dict(list(inner.groupby(["trial", "fold"])))

    def _inner_rule(self, name: str, fold: str) -> Rule:
        if (inner := self._inner_scores.get((name, fold))) is None:
            return unfitted_rule(self.options)
        cases = inner["label"].to_numpy(bool), inner["score"].to_numpy()
        return fitted_rule(*cases, "inner folds of the training patients", self.options)

    def _with_thresholds(self, trial: TrialResult) -> TrialResult:
        """Other folds' scores will not do, since their models learnt this fold's labels."""
        rules = [self._inner_rule(trial.name, fold.name) for fold in trial.folds]
        folds = [replace(f, threshold=r.threshold) for f, r in zip(trial.folds, rules, strict=True)]
        return replace(trial, folds=folds, threshold_origins=[rule.origin for rule in rules])

    def rule_for_new_data(self, name: str, fold: str | int | None = None) -> Rule:
        """The threshold and recalibration of a trial's replicas, or of those of one fold.

        It is fitted only on patients whom those replicas were trained on, so whatever counts as new
        data for them is new to the rule too. A test set never has a say.
        """
        trial = self.named(name)
        if fold is not None or (len(trial.folds) == 1 and not trial.halved):
            return self._inner_rule(name, trial.folds[0].name if fold is None else str(fold))
        if not trial.folds or any(t.settings.data.train_fraction < 1 for t in self.members(trial)):
            return unfitted_rule(self.options)
        positive = np.concatenate([each.positive for each in trial.folds])
        scores = np.concatenate([each.scores.mean(axis=0) for each in trial.folds])
        return fitted_rule(positive, scores, "the training run's out-of-fold scores", self.options)

    def recalibrations(self, trial: TrialResult) -> dict[str, list[HeldOut]]:
        """Other versions of a trial's scores, by name. A run has none that its folds can judge."""
        return {}

    @cached_property
    def measures(self) -> dict[TrialResult, dict[str, Any]]:
        trials = {*self.with_ensemble(self.all_trials), *self.trials}
        trials |= {each.trial for each in self.selections}
        more = {trial: each.measures for trial, each in self.memorisation.items()}
        return {t: measures(t, self.options.metrics) | more.get(t, {}) for t in trials}

    @cached_property
    def memorisation(self) -> dict[TrialResult, Memorisation]:
        """Of the trials that have `split.kind=halves`."""
        found = {t: memorisation_of(self.results, t) for t in self.with_ensemble(self.all_trials)}
        return {trial: each for trial, each in found.items() if each}

    @cached_property
    def readings(self) -> list[tuple[TrialResult, Reading]]:
        """Each reader beside each trial. Those beside the leading trial come first."""
        readers = [read_ratings(self.results.data, name) for name in self.options.readers]
        trials = sorted(self.with_ensemble(self.plotted), key=lambda trial: trial is not self.lead)
        return [
            (trial, compare_with_reader(trial.folds, ratings, self.options.sensitivity))
            for trial in trials
            for ratings in {each.column: each for each in readers}.values()
        ]

    @cached_property
    def shortcuts(self) -> list[Shortcut]:
        return shortcuts(self.results.data, self.lead.folds) if self.lead else []

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`. docs/statistics.md has the keys."""
        trials = [
            {"name": trial.name, **self.measures[trial], **self._more_about(trial)}
            for trial in self.with_ensemble(self.all_trials)
        ]
        selected = [
            {"name": each.trial.name, **self.measures[each.trial]}
            | {"choices": {fold: winner.name for fold, winner in each.winners.items()}}
            for each in self.selections
        ]
        readers = [
            {"name": reading.ratings.column, "trial": trial.name, **reading.measures}
            for trial, reading in self.readings
        ]
        summary = {"format": FORMAT, "synthetic": self.results.synthetic, "trials": trials}
        summary |= {"selected": selected} if selected else {}
        alone = {each.column: each.auc for each in self.shortcuts}
        return defined(summary | {"readers": readers, "shortcuts": alone})

    def _more_about(self, trial: TrialResult) -> dict[str, Any]:
        # `load_model` knows only the run's own options, whatever this report was asked for.
        rule = self._as_stored.rule_for_new_data(trial.name)
        recalibration = rule.recalibration and rule.recalibration._asdict()
        return {"for_new_data": vars(rule) | {"recalibration": recalibration}}

    @cached_property
    def _as_stored(self) -> Study:
        stored, asked = stored_options(self.results), self.options
        same = (stored.threshold, stored.sensitivity) == (asked.threshold, asked.sensitivity)
        return self if same else Study(self.results)

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """The rows of data.csv that some trial has scored."""
        scored = np.zeros(len(self.results.data), bool)
        for trial in self.scored:
            for fold in trial.folds:
                scored[fold.rows] = True
        return self.results.data[scored]

    @cached_property
    def subgroups(self) -> dict[str, Subgroups]:
        """Of all ROIs, held out or not."""
        return subgroups(self.results.data, self.options.show)

    @cached_property
    def flow(self) -> list[CaseCount]:
        """From the source's rows to the analysed ROIs."""
        data = self.results.data
        stages = listed_counts(self.results.config["data"]["preparation"], data)
        if self.scored and (others := len(data) - len(self.held_out)):
            reason = "in the test split, not used" if self.spares_test_split else "only trained on"
            stages.append(count_of("held out and analysed", self.held_out, {reason: others}))
        return stages

    @property
    def spares_test_split(self) -> bool:
        return all(trial.settings.split.kind == "train_cv" for trial in self.all_trials)

    @cached_property
    def fold_column(self) -> str | None:
        """The manifest column that holds the folds, if one does."""
        specs = self.results.config.get("trials", ())
        splits = (Settings.from_keys(spec["settings"]).split for spec in specs)
        return next((column_name(split.column) for split in splits if split.kind == "column"), None)

    @cached_property
    def fold_names(self) -> dict[str, str]:
        """Names to print. A user's own become letters if they could point to a patient."""
        trials = self.all_trials
        names = list(dict.fromkeys(name for trial in trials for name in trial.spec["folds"]))
        sizes = (len(np.unique(fold.patients)) for trial in trials for fold in trial.folds)
        allowed = printable(names) or self.fold_column in [*map(column_name, self.options.show)]
        if self.fold_column and (min(sizes, default=0) < FEWEST_PATIENTS or not allowed):
            return letters(names)
        return dict(zip(names, names, strict=True))

    @cached_property
    def sites(self) -> Sites | None:
        """The folds if a column gave them, or else the values of a column that names hospitals."""
        data = self.results.data
        column, folds = self.fold_column, self.fold_names.items()
        if column and column != "fold" and len(folds) <= MOST_LEVELS:
            members = {name: (data["held_out_in"] == fold).to_numpy() for fold, name in folds}
            return Sites(column, manifest_columns(data).get(column, "site"), members)
        for column in (column for column in _SITE_COLUMNS if column in self.subgroups):
            title, levels, _ = self.subgroups[column]
            return Sites(
                column, title, {n: (levels == n).to_numpy() for n in levels.cat.categories}
            )
        return None

    def stand_ins(self) -> Sequence[tuple[str, str, str]]:
        """What the report's letters stand for: where each appears, as what, and the real text."""
        names = [("column", t, c) for c, t in manifest_columns(self.results.data).items()]
        names += [("fold", shown, name) for name, shown in self.fold_names.items()]
        for column, each in self.subgroups.items():
            names += [(column, shown, value) for shown, value in each.hidden.items()]
        return [(where, shown, real) for where, shown, real in names if shown != real]
