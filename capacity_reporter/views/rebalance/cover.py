"""The cheapest set of items that is large enough: the covering form of the knapsack problem."""

import math
from collections.abc import Sequence

# The search finds a good answer first, and spends most of its time proving that it is the best.
_MAX_TRIES = 3000


def cheapest_cover(sizes: Sequence[float], costs: Sequence[float], needed: float) -> list[int]:
    """Choose the cheapest items whose sizes add up to `needed`, and return their positions.

    The items must be given by rising cost for their size. If all together are too small, all are
    chosen. The search is cut off after a few thousand tries, with the best that it has found.
    """
    best, best_cost = list(range(len(sizes))), math.inf
    # For each item taken: its position, and what was missing and spent before it.
    taken: list[tuple[int, float, float]] = []
    position, missing, spent = 0, needed, 0.0
    for _ in range(len(sizes) + _MAX_TRIES):
        # No later item is cheaper for its size, so this is the least that the rest can cost.
        if (
            position < len(sizes)
            and spent + missing * costs[position] / sizes[position] < best_cost
        ):
            if sizes[position] < missing:
                taken.append((position, missing, spent))
                missing, spent = missing - sizes[position], spent + costs[position]
            elif spent + costs[position] < best_cost:
                best, best_cost = [*(each[0] for each in taken), position], spent + costs[position]
        elif taken:
            position, missing, spent = taken.pop()
            # Its twin in its place would only repeat the same search.
            while position + 1 < len(sizes) and (
                (sizes[position + 1], costs[position + 1]) == (sizes[position], costs[position])
            ):
                position += 1
        else:
            break
        position += 1
    return best
