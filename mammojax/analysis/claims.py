"""What each paper claims, as differences that are above 0 if it is right."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import pandas as pd

from mammojax.analysis.trials import TrialResult, grouped
from mammojax.analysis.verdicts import Difference, Verdict, auc_lead, judge, over_folds
from mammojax.config.papers import NETWORK_TITLES, SAMALA_DEPTHS, TSOCHATZIDIS_NETWORKS

MEMORISED = 0.99  # training AUC


class PaperTrial(NamedTuple):
    """A trial as a paper names it."""

    network: str
    depth: str = "C0"
    labels: float = 0.0
    pixels: str = ""
    from_scratch: bool = False


class Part(NamedTuple):
    """One of a claim's differences: `measure` takes the name, then the trials of `setups`."""

    measure: Callable[..., Difference]
    name: str
    setups: tuple[PaperTrial, ...]


Claim = tuple[str, list[Part]]


def verdicts(paper: str, trials: Sequence[TrialResult]) -> dict[str, Verdict]:
    """Of each claim for which the study has exactly one trial of every kind that it names."""
    claims = {"samala": _samala(), "tsochatzidis": _tsochatzidis()}.get(paper, ())
    found = {
        setup: alike[0] for setup, alike in grouped(trials, _setup_of).items() if len(alike) == 1
    }
    return {
        text: judge([part.measure(part.name, *map(found.get, part.setups)) for part in parts])
        for text, parts in claims
        if all(setup in found for part in parts for setup in part.setups)
    }


def _setup_of(trial: TrialResult) -> PaperTrial:
    pixels, labels = trial.corruption
    return PaperTrial(
        trial.settings.model.name, trial.spec["depth"], labels, pixels, trial.from_scratch
    )


def _samala() -> Iterator[Claim]:
    convolutions = ["conv2", "conv3", "conv4", "conv5"]
    yield from _of_alexnet("alexnet", [*convolutions, "fc6", "fc7", "fc8"])
    yield from _of_alexnet("alexnet_tv", convolutions)  # its dense layers are new

    trained, head = PaperTrial("googlenet", "C12"), PaperTrial("googlenet", "I5c")
    yield from _of_both_networks(trained)
    yield "GoogLeNet-I5c memorises no labels", _memorises(_noisy(head), sign=-1)
    # At 50% the labels hold no information, so both are at chance whatever the networks do.
    pairs = zip(_noisy(head, (0.3, 0.4)), _noisy(trained, (0.3, 0.4)), strict=True)
    yield "GoogLeNet-I5c overtakes C12 beyond 20% noise", [_lead(*pair) for pair in pairs]
    blocks = [f"inception_{n}" for n in ("3a", "3b", "4a", "4b", "4c", "4d", "4e", "5a", "5b")]
    peak = _rmsd_peak(PaperTrial("googlenet"), blocks[-1], ["stem", *blocks[:-1]])
    yield "RMSD peaks in GoogLeNet's last block", peak
    growth = _rmsd_growth(trained, blocks[:-2])
    yield "GoogLeNet-C12's RMSD grows with label noise up to block 4e", growth
    exception = _rmsd_growth(trained, blocks[-2:], levels=(0.5, 0.0))
    yield "GoogLeNet-C12's RMSD does not grow with label noise in its last two blocks", exception


def _of_alexnet(network: str, deeper: Sequence[str]) -> Iterator[Claim]:
    """`deeper` are the pretrained stages after the first."""
    title, first = NETWORK_TITLES[network], PaperTrial(network, "C1")
    yield from _of_both_networks(first, equals=("C2", "C3"))
    yield f"{title}-C5 memorises any labels", _memorises(_noisy(PaperTrial(network, "C5")))
    yield f"RMSD peaks in {title}'s first layer", _rmsd_peak(PaperTrial(network), "conv1", deeper)
    yield f"{title}-C1's RMSD grows with label noise", _rmsd_growth(first, deeper)


def _of_both_networks(best: PaperTrial, equals: Sequence[str] = ()) -> Iterator[Claim]:
    """`equals` are depths that the paper calls as good as `best`."""
    title = NETWORK_TITLES[best.network]
    *others, last = ladder = [
        PaperTrial(best.network, depth) for depth in SAMALA_DEPTHS[best.network]
    ]
    worse = [setup for setup in ladder if setup.depth not in (best.depth, *equals)]
    yield f"Freezing only {title}'s first layers is best", [_lead(best, setup) for setup in worse]
    if best.network != "alexnet_tv":  # its ladder lacks the last depth, which these are about
        yield f"Freezing all of {title} is worst", [_lead(setup, last) for setup in others]
        yield f"{title}-{best.depth} beats {last.depth} on true labels", [_lead(best, last)]
    yield f"{title}-{best.depth} memorises any labels", _memorises(_noisy(best))
    shuffled = [best._replace(pixels=kind) for kind in ("fixed", "random")]
    yield f"{title}-{best.depth} memorises shuffled pixels", _memorises(shuffled)
    yield f"10% noise harms {title}-{best.depth}", [_lead(best, best._replace(labels=0.1))]


def _tsochatzidis() -> Iterator[Claim]:
    def claim(text: str, first: PaperTrial, second: PaperTrial) -> Claim:
        return text, [Part(auc_lead, "Difference in AUC", (first, second))]

    titles = {network: NETWORK_TITLES[network] for network in TSOCHATZIDIS_NETWORKS}
    scratch = {network: PaperTrial(network, from_scratch=True) for network in titles}
    for network, title in titles.items():
        yield claim(
            f"Fine-tuning {title} beats training from scratch",
            PaperTrial(network),
            scratch[network],
        )
    for network, title in titles.items():
        if not network.startswith("resnet"):
            yield claim(
                f"Fine-tuned, ResNet-50 beats {title}", PaperTrial("resnet50"), PaperTrial(network)
            )
    for network, title in titles.items():
        if network != "alexnet":
            yield claim(
                f"From scratch, AlexNet beats {title}", scratch["alexnet"], scratch[network]
            )


def _noisy(
    setup: PaperTrial, levels: Iterable[float] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
) -> list[PaperTrial]:
    return [setup._replace(labels=level) for level in levels]


def _name(setup: PaperTrial) -> str:
    noise = f" at {setup.labels:.0%}" * bool(setup.labels)
    return setup.depth + noise + f" with the {setup.pixels} shuffle" * bool(setup.pixels)


def _lead(first: PaperTrial, second: PaperTrial) -> Part:
    return Part(auc_lead, f"AUC of {_name(first)} minus {_name(second)}", (first, second))


def _memorises(setups: Iterable[PaperTrial], sign: int = 1) -> list[Part]:
    def measure(name: str, trial: TrialResult) -> Difference:
        aucs = trial.replicas.groupby("fold")["train_auc"].mean()
        return over_folds(name, sign * (aucs - MEMORISED), trial)

    def name(setup: PaperTrial) -> str:
        return " minus ".join((f"Training AUC of {_name(setup)}", str(MEMORISED))[::sign])

    return [Part(measure, name(setup), (setup,)) for setup in setups]


def _rmsd_peak(setup: PaperTrial, peak: str, others: Iterable[str]) -> list[Part]:
    return [_rmsd_lead(f"{peak} over {other}", setup, peak, setup, other) for other in others]


def _rmsd_growth(
    setup: PaperTrial, stages: Iterable[str], levels: Iterable[float] = (0.0, 0.3, 0.5)
) -> list[Part]:
    """From each level to the next. The default is the levels of the paper's Figure 9."""
    return [
        _rmsd_lead(f"{stage}, {to.labels:.0%} over {start.labels:.0%}", to, stage, start, stage)
        for stage, (start, to) in product(stages, pairwise(_noisy(setup, levels)))
    ]


def _rmsd_lead(
    name: str, first: PaperTrial, first_stage: str, second: PaperTrial, second_stage: str
) -> Part:
    """As a share of the second, since an RMSD's own size says little."""

    def by_fold(trial: TrialResult, stage: str) -> pd.Series:
        return trial.rmsd[trial.rmsd["stage"] == stage].groupby("fold")["rmsd"].mean()

    def measure(name: str, one: TrialResult, other: TrialResult) -> Difference:
        ratios = by_fold(one, first_stage) / by_fold(other, second_stage)
        return over_folds(name, ratios - 1, one, other)

    return Part(measure, f"RMSD of {name}, minus 1", (first, second))
