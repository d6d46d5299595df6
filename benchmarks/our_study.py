"""`mammojax.run` with stopwatches: our side of `benchmarks.studies`. It takes the same arguments.

After the run it prints, for each group, the seconds of one replica's epoch and of its other work.
Both are from the last calls of each lane, where nothing compiles, over the number of lanes, or of
the groups that run in lockstep.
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
    from mammojax.training import loop

    # By group and lane, the seconds per replica of each part's last call.
    groups: dict[object, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    plans: dict[object, Any] = {}

    def timed(name: str) -> Any:
        function: Callable[..., Any] = getattr(loop, name)

        def call(setup: loop.Setup, replicas: list[Any], *rest: Any) -> Any:
            start = time.perf_counter()
            result = function(setup, replicas, *rest)
            seconds = (time.perf_counter() - start) / len(replicas)
            plans[setup.recipe] = setup.plan
            groups[setup.recipe][threading.get_ident()][name] = seconds
            return result

        return patch.object(loop, name, call)

    with timed("_start"), timed("_epoch"), timed("_outcomes"):
        run.main()
    together = sum(plan.lockstep for plan in plans.values())
    for recipe in sorted(groups, key=lambda recipe: recipe.model.prefix):
        lanes = [each for each in groups[recipe].values() if "_outcomes" in each]
        sharing = together if plans[recipe].lockstep else len(lanes)
        epoch = mean(each["_epoch"] for each in lanes) / sharing
        rest = mean(each["_start"] + each["_outcomes"] for each in lanes) / sharing
        print(json.dumps({"epoch": epoch, "rest": rest}))


if __name__ == "__main__":
    with reused_memory():
        main()
