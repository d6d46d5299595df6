"""`mammojax.run` with stopwatches: our side of `benchmarks.studies`. It takes the same arguments.

After the run it prints, for each group, the seconds of one replica's epoch and of its other work.
Both are from the last stack of each lane, where nothing compiles, over the number of lanes.
"""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import mean
from typing import Any
from unittest.mock import patch

from mammojax import run
from mammojax.allocator import reused_memory


def main() -> None:
    from mammojax.study import execution
    from mammojax.training import loop

    epochs: dict[int, list[float]] = defaultdict(list)  # by lane
    groups: dict[object, dict[int, dict[str, float]]] = defaultdict(dict)

    def timed(function: Callable[..., Any], whole_stack: bool) -> Callable[..., Any]:
        def call(setup: loop.Setup, replicas: list[Any], *rest: Any) -> Any:
            start, lane = time.perf_counter(), threading.get_ident()
            result = function(setup, replicas, *rest)
            seconds = (time.perf_counter() - start) / len(replicas) / setup.plan.lanes
            if whole_stack:
                own = epochs.pop(lane)
                groups[setup.model][lane] = {"epoch": own[-1], "rest": seconds - sum(own)}
            else:
                epochs[lane].append(seconds)
            return result

        return call

    with (
        patch.object(loop, "_epoch", timed(loop._epoch, False)),
        patch.object(execution, "train_stack", timed(execution.train_stack, True)),
    ):
        run.main()
    for lanes in groups.values():
        print(json.dumps({k: mean(each[k] for each in lanes.values()) for k in ("epoch", "rest")}))


if __name__ == "__main__":
    with reused_memory():
        main()
