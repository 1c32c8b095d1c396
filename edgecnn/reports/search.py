"""A budget search's outcome, as the terminal and the page both give it."""

from collections.abc import Iterable

from edgecnn.runs.searches import Candidate, Search
from edgecnn.text import NOT_MEASURED, counted, file_size, milliseconds, percent


def search_summary(search: Search) -> str:
    [winner] = [candidate for candidate in search.candidates if candidate.shape == search.winner]
    place = f"{search.device} (emulated)" if search.machine.emulated else search.device
    real = (
        f"Its file has {winner.bytes:,} bytes, and took {milliseconds(winner.p95_ms)} ms at p95 on "
        f"{place} with {counted(search.threads, 'thread')}."
    )
    return (
        f"For a budget of {search.budget}, the search chose {winner.shape}, out of "
        f"{counted(len(search.candidates), 'candidate')}, in {search.seconds / 60:.1f} minutes. "
        + (f"It is no good: {winner.dropped}." if winner.dropped else real)
    )


def search_table(search: Search, candidates: Iterable[Candidate] | None = None) -> list[list[str]]:
    """By default, of those that were scored."""

    def line(c: Candidate) -> list[str]:
        outcome = c.dropped or ("chosen" if c.shape == search.winner else "")
        scores = [percent(own.accuracy if own else None) for own in (c.head, c.tuned)]
        brier = f"{c.standing.brier:.3f}" if c.standing else NOT_MEASURED
        if c.tuned and c.dropped:
            outcome += f", after {counted(c.epochs or 0, 'epoch')}"
        costs = milliseconds(c.p95_ms), file_size(c.bytes)
        return [str(c.shape), *costs, *scores, brier, outcome or "over the budget" * (not c.fits)]

    header = ["Candidate", "p95, ms", "Size", "Head only", "Fine-tuned", "Brier", ""]
    return [header, *map(line, search.ranked if candidates is None else candidates)]
