"""The results of a workdir, trial by trial, and what sets each trial apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis.decisions import FIXED
from mammojax.analysis.disclosure import printed_name
from mammojax.analysis.intervals import Estimate, HeldOut, estimate
from mammojax.analysis.metrics import auc_terms
from mammojax.auc import auc
from mammojax.config.code import own_name
from mammojax.config.papers import NETWORK_TITLES
from mammojax.config.settings import Settings
from mammojax.config.trials import ENSEMBLE
from mammojax.results import Results


@dataclass(frozen=True, eq=False)
class TrialResult:
    """One trial's finished replicas. Those that diverged are only counted."""

    label: str  # The name, without any path.
    spec: dict[str, Any]  # Its entry in config.json.
    settings: Settings  # Without any path too.
    folds: list[HeldOut]
    replicas: pd.DataFrame
    history: pd.DataFrame
    rmsd: pd.DataFrame
    diverged: int = 0
    variant: str = ""  # What tells it from a trial of the same network, depth and corruption.
    threshold_origins: Sequence[str] = ()  # For each fold.

    @property
    def name(self) -> str:
        return self.spec["name"]

    @property
    def stated_settings(self) -> dict[str, Any]:
        """The settings that the run stored, by key."""
        return {k: v for k, v in self.settings.by_key().items() if k in self.spec["settings"]}

    @property
    def network(self) -> str:
        name = self.settings.model.name
        return NETWORK_TITLES.get(name) or own_name(name) or name

    @property
    def from_scratch(self) -> bool:
        return self.settings.model.weights == "random"

    @property
    def from_earlier_run(self) -> bool:
        return self.settings.model.weights.startswith("run ")

    @property
    def trained(self) -> bool:
        return bool(self.settings.train.epochs or self.settings.train.solve)

    @property
    def halved(self) -> bool:
        """Whether it has results on halves. `folds` is then a single entry with every ROI."""
        return any(fold.parts is not None for fold in self.folds)

    @property
    def single_model(self) -> bool:
        """Whether training happened once, so that nothing tells how much of the result is luck."""
        return len(self.replicas) == 1

    @property
    def threshold(self) -> float:
        """NaN unless all folds have the same."""
        values = {fold.threshold for fold in self.folds}
        return values.pop() if len(values) == 1 else np.nan

    @property
    def family(self) -> str:
        """Names all but the freeze depth and the corruption."""
        return self.network + self._remarks

    @property
    def model(self) -> str:
        """Names all but the corruption, as Samala does: GoogLeNet-I5c."""
        return f"{self.network}-{self.spec['depth']}{self._remarks}"

    @property
    def _remarks(self) -> str:
        return ", from scratch" * self.from_scratch + f", {self.variant}" * bool(self.variant)

    @property
    def corruption(self) -> tuple[str, float]:
        """The pixel shuffle (empty for none) and the flip probability. Sorts as the paper does."""
        corrupt = self.settings.corrupt
        return "" if corrupt.pixels == "none" else corrupt.pixels, corrupt.labels

    @property
    def clean(self) -> bool:
        return not any(self.corruption)

    @cached_property
    def auc(self) -> Estimate:
        return estimate(self.folds, auc_terms)

    @cached_property
    def replica_aucs(self) -> pd.DataFrame:
        """The held-out AUC of each seed (rows) in each fold that has both classes (columns)."""
        if self.halved:
            (whole,), names = self.folds, self.spec["folds"]
            areas = [auc(each.positive, each.scores) for each in whole.by_replica()]
            return pd.DataFrame(np.reshape(areas, (len(names), -1)).T, whole.seeds, names)
        aucs = {f.name: pd.Series(auc(f.positive, f.scores), f.seeds) for f in self.folds}
        return pd.DataFrame(aucs, dtype=float).dropna(axis="columns", how="all")

    @cached_property
    def validation_aucs(self) -> pd.Series:
        """By fold: the validation AUC at the epoch whose weights are used, averaged over seeds."""
        best = self.replicas[["fold", "seed", "best_epoch"]].rename(columns={"best_epoch": "epoch"})
        return self.history.merge(best).groupby("fold")["val_auc"].mean().dropna()


def split_trials(results: Results) -> list[TrialResult]:
    """The trials in the config's order, with or without a finished replica."""
    replica = ["trial", "fold", "seed"]
    diverged = results.replicas["stop_reason"] == "diverged"
    failures = results.replicas.loc[diverged, "trial"].value_counts()
    finished = results.replicas[~diverged]
    tables = (results.predictions, finished, results.history.merge(finished[replica]), results.rmsd)
    indices = [table.groupby("trial").indices for table in tables]
    trials = []
    for spec in results.config["trials"]:
        name = spec["name"]
        own = (table.iloc[i.get(name, [])] for table, i in zip(tables, indices, strict=True))
        scores, replicas, history, rmsd = own
        label, settings = _without_paths(spec, results.config)
        folds = _folds(results.data, scores, spec["folds"], settings)
        trial = TrialResult(label, spec, settings, folds, replicas, history, rmsd)
        lost = int(failures.get(name, 0))
        trials.append(replace(trial, diverged=lost, threshold_origins=[FIXED] * len(folds)))
    return with_variants(trials)


def _without_paths(spec: dict[str, Any], run: dict[str, Any]) -> tuple[str, Settings]:
    """A trial's name and settings, with networks and weights on disk named by their hash."""
    settings, label = Settings.from_keys(spec["settings"]), spec["name"]
    model, digest = settings.model, str(spec["weights"])
    if model.weights not in ("imagenet", "random"):
        earlier = spec.get("earlier_run") or digest in run.get("seen_earlier", {})
        model = replace(model, weights=f"{'run' if earlier else 'file'} {digest[:8]}")
        label = label.replace(settings.model.weights, model.weights)
    if spec.get("network_in_folder"):
        described = spec["network_files"]["config.json"]
        kind = described.get("architecture") or described["model_type"]  # one of the families'
        model = replace(model, name=f"local/{kind}-{digest[:8]}")
        label = label.replace(settings.model.name, model.name)
    split = replace(settings.split, column=printed_name(settings.split.column, "(not shown)"))
    return label, replace(settings, model=model, split=split)


def ensemble_of(results: Results, trials: Sequence[TrialResult]) -> TrialResult | None:
    """The run's ensemble. It has scores alone, and the settings of its first member."""
    scores = results.predictions[results.predictions["trial"] == ENSEMBLE]
    if not results.config.get("ensemble") or scores.empty:
        return None
    first = next(trial for trial in trials if trial.name in results.config["ensemble"])
    replicas = scores[["fold", "seed"]].drop_duplicates().assign(best_epoch=0, train_auc=np.nan)
    folds = _folds(results.data, scores, first.spec["folds"], first.settings)
    spec = first.spec | {"name": ENSEMBLE}
    empty = first.history[:0], first.rmsd[:0]
    return TrialResult(ENSEMBLE, spec, first.settings, folds, replicas, *empty)


def _folds(
    data: pd.DataFrame, predictions: pd.DataFrame, names: Sequence[str], settings: Settings
) -> list[HeldOut]:
    predictions = predictions.assign(row=pd.Index(data["roi"]).get_indexer(predictions["roi"]))
    patients = pd.factorize(data["group"])[0]
    if settings.split.kind != "halves":
        by_fold = dict(list(predictions.groupby("fold")))
        return [_held_out(name, by_fold[name], patients) for name in names if name in by_fold]
    # A replica without its twin would upset the balance.
    pairs = predictions[predictions.groupby("seed")["row"].transform("size") == len(data)]
    if pairs.empty:
        return []
    whole = _held_out("+".join(names), pairs, patients)
    first = np.zeros(whole.scores.shape, bool)
    first[whole.seeds.searchsorted(pairs["seed"]), pairs["row"]] = pairs["fold"] == names[0]
    return [replace(whole, parts=np.array([first, ~first]))]


def _held_out(name: str, predictions: pd.DataFrame, patients: np.ndarray) -> HeldOut:
    rows, first, case = np.unique(predictions["row"], return_index=True, return_inverse=True)
    seeds, seed = np.unique(predictions["seed"], return_inverse=True)
    scores = np.full((len(seeds), len(rows)), np.nan)
    scores[seed, case] = predictions["score"]
    positive = predictions["label"].to_numpy(bool)[first]
    return HeldOut(name, rows, positive, patients[rows], seeds, scores)


def grouped[Key: Hashable](
    trials: Iterable[TrialResult], key: Callable[[TrialResult], Key]
) -> dict[Key, list[TrialResult]]:
    """The trials that share each value of `key`, in their order."""
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def differing_keys(settings: Sequence[Settings]) -> list[str]:
    values = [each.by_key() for each in settings]
    return [
        key for first in values[:1] for key in first if any(v[key] != first[key] for v in values)
    ]


def described(settings: Settings, keys: Iterable[str], separator: str = ", ") -> str:
    """`batch_size=32, labels=0.1`."""
    values = settings.by_key()
    return separator.join(f"{key.partition('.')[2]}={values[key]}" for key in keys)


def with_variants(trials: list[TrialResult]) -> list[TrialResult]:
    """Names a setting only if it alone tells two trials apart, not if it follows the network."""

    def but_the_depth(trial: TrialResult) -> Settings:
        return replace(trial.settings, model=replace(trial.settings.model, freeze=""))

    trials = [replace(trial, variant="") for trial in trials]
    alike = grouped(trials, lambda trial: (trial.model, trial.corruption)).values()
    keys = {k for group in alike for k in differing_keys(list(map(but_the_depth, group)))}
    # Networks that end at different stages differ in depth too, but are no ladder.
    networks = grouped(trials, lambda trial: trial.network).values()
    if any(len({trial.settings.model.tap for trial in same}) > 1 for same in networks):
        keys.add("model.tap")
    return [replace(trial, variant=described(trial.settings, sorted(keys))) for trial in trials]


def of_winners(like: TrialResult, winners: dict[str, TrialResult], **changes: Any) -> TrialResult:
    """The trial that takes each fold from that fold's winner, and all else from `like`."""

    def rows(table: str) -> pd.DataFrame:
        tables = ((name, getattr(trial, table)) for name, trial in winners.items())
        return pd.concat(frame[frame["fold"] == name] for name, frame in tables)

    won = [(t, i) for name, t in winners.items() for i, f in enumerate(t.folds) if f.name == name]
    changes["folds"] = [trial.folds[index] for trial, index in won]
    changes["threshold_origins"] = [trial.threshold_origins[index] for trial, index in won]
    changes |= {table: rows(table) for table in ("replicas", "history", "rmsd")}
    return replace(like, variant="", **changes)
