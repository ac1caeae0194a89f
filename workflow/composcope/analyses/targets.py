"""One row for each target: its outcome, and the figures of the pair that decides it."""

import numpy as np
import pandas as pd

from composcope.analyses.cells import LABEL_COLUMNS, labels_of_row
from composcope.analyses.outcomes import CARRIES_OVER, NOTABLE_GAP, outcome_of
from composcope.analyses.scoreboard import Scoreboard
from composcope.core.design import Pair
from composcope.core.results import Results
from composcope.core.sample import CanonicalSample

_COLUMNS = [
    *LABEL_COLUMNS,
    *("recall", "encoded", "row", "n", "recall_seen", "named", "pair_transfer", "chosen"),
    *("share_new", "share_seen", "share_chance", "fall", "fall_by_noise", "fall_by_embedding"),
    *("error", "error_chance"),
]


def target_tables(sample: CanonicalSample, board: Scoreboard) -> Results:
    """Return the tables `outcomes` and `weakest_pairs`."""
    pair_of = {pair[0]: pair for pair in board.weakest_pairs()}
    clear_excesses = board.clear_excesses()
    outcomes = []
    for target in board.targets:
        pair = pair_of.get(target)
        new, seen = (np.nan, np.nan) if pair is None else _compared_scores(board, pair)
        outcome = outcome_of(
            encoded=board.is_encoded(target),
            has_clear_excess=pair in clear_excesses,
            new=new,
            seen=seen,
        )
        outcomes.append((sample.space.names[target], outcome.value))

    named_pair = board.named_pair()
    weakest = [
        _worst_cell(sample, board, pair)
        | _shares(board, pair, sample.space.sizes[pair[0]])
        | {"chosen": pair == named_pair}
        for pair in pair_of.values()
    ]
    tables = {
        "outcomes": pd.DataFrame(outcomes, columns=["concept", "outcome"]),
        "weakest_pairs": pd.DataFrame(weakest, columns=_COLUMNS),
    }
    return Results(tables)


def _compared_scores(board: Scoreboard, pair: Pair) -> tuple[float, float]:
    """Return the scores in new and in seen pairs, on the rows that were tested both ways.

    Usually that is all rows. But a cell with one row or group cannot be tested as a seen one. If
    the others show no gap, and do not even agree with all rows on whether the score is high, then
    nothing is known of seen pairs.
    """
    overall = _value(board, "pair_transfer", pair)
    new, seen = board.gap_ends.get(pair, (overall, np.nan))
    is_typical = (round(new, 2) >= CARRIES_OVER) == (round(overall, 2) >= CARRIES_OVER)
    if is_typical or seen - new >= NOTABLE_GAP:
        return new, seen
    return overall, np.nan


def _value(board: Scoreboard, metric: str, pair: Pair) -> float:
    figure = board.figures[metric].get(pair)
    return np.nan if figure is None else figure.value


def _worst_cell(sample: CanonicalSample, board: Scoreboard, pair: Pair) -> dict[str, object]:
    cells = board.cells[pair]
    row = int(cells.rows[0])
    return dict(zip(LABEL_COLUMNS, labels_of_row(sample, pair, row), strict=True)) | {
        "recall": cells.figures["recall_unseen"][cells.worst],
        "encoded": board.is_encoded(pair[0]),
        "row": row,
        "n": int(cells.figures["n"][cells.worst]),
        "recall_seen": cells.figures["recall_seen"][cells.worst],
        "named": cells.named,
    }


def _shares(board: Scoreboard, pair: Pair, values: int) -> dict[str, object]:
    """Return the pair's scores as shares of rows that are read rightly.

    They are rounded to whole percent first, so that the fall is the difference of the printed
    shares, and its two parts add up to it.
    """

    def share(score: float) -> float:
        return round((1 + (values - 1) * score) / values, 2)

    new, seen = map(share, _compared_scores(board, pair))
    chance = board.chances.get(("pair_transfer_seen", pair), board.chances["pair_transfer", pair])
    fall = round(seen - new, 2)
    excess = _value(board, "pair_transfer_excess", pair) * (1 - 1 / values)
    by_embedding = round(float(np.clip(excess, 0, max(fall, 0))), 2)
    error, error_chance = board.errors[pair]
    return {
        "pair_transfer": _value(board, "pair_transfer", pair),
        "share_new": new,
        "share_seen": seen,
        "share_chance": share(chance),
        "fall": fall,
        "fall_by_noise": round(fall - by_embedding, 2),
        "fall_by_embedding": by_embedding,
        "error": error,
        "error_chance": error_chance,
    }
