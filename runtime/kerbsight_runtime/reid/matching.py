"""The two Hungarian matchings and their three outcomes. Rows are what is seen, columns what is known."""

from __future__ import annotations

import numpy as np

NEW, AMBIGUOUS = -1, -2


def assign(costs: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Each row's column, or NEW. The pairs lie as far below their rows' limits in sum as they can."""
    from scipy.optimize import linear_sum_assignment

    chosen = np.full(len(costs), NEW)
    if not len(near := np.flatnonzero((costs < limits[:, None]).any(axis=0))):
        return chosen
    gains = np.maximum(limits[:, None] - costs[:, near], 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    real = gains[rows, columns] > 0
    chosen[rows[real]] = near[columns[real]]
    return chosen


def match_twice(costs: np.ndarray, match: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The column that both matchings give a row, NEW if neither gives one, and otherwise AMBIGUOUS."""
    first, second = assign(costs, match), assign(costs, new)
    return np.where(first == second, first, AMBIGUOUS)


def settle_greedily(costs: np.ndarray, match: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Give ambiguous rows the columns that are still free, the most alike pair first."""
    chosen, taken = chosen.copy(), set(chosen.tolist())
    rows, columns = np.nonzero((costs < match[:, None]) & (chosen == AMBIGUOUS)[:, None])
    for at in np.argsort(costs[rows, columns], kind="stable").tolist():
        if chosen[rows[at]] == AMBIGUOUS and columns[at] not in taken:
            chosen[rows[at]] = columns[at]
            taken.add(int(columns[at]))
    return chosen
