"""A budget search's outcome, as the terminal and the page both give it."""

from collections.abc import Iterable

from edgecnn.runs.searches import Candidate, Search
from edgecnn.runtime.text import NOT_MEASURED, counted, file_size, milliseconds, percent


def search_summary(search: Search) -> str:
    """Say which candidate the search chose, and what its file measured."""
    [winner] = [candidate for candidate in search.candidates if candidate.shape == search.winner]
    place = f"{search.device} (emulated)" if search.machine.emulated else search.device
    measured = (
        f"Its file has {winner.bytes:,} bytes, and took {milliseconds(winner.p95_ms)} ms at p95 on "
        f"{place} with {counted(search.threads, 'thread')}."
    )
    return (
        f"For a budget of {search.budget}, the search chose {winner.shape}, out of "
        f"{counted(len(search.candidates), 'candidate')}, in {search.seconds / 60:.1f} minutes. "
        + (f"It cannot be used: {winner.dropped}." if winner.dropped else measured)
    )


def search_table(search: Search, candidates: Iterable[Candidate] | None = None) -> list[list[str]]:
    """Tabulate `candidates`, by default those that were scored, with the best first."""
    rows = [["Candidate", "p95, ms", "Size", "Linear probe", "Fine-tuned", "Brier", ""]]
    for candidate in search.ranked if candidates is None else candidates:
        rows.append(
            [
                str(candidate.shape),
                milliseconds(candidate.p95_ms),
                file_size(candidate.bytes),
                percent(candidate.head.accuracy if candidate.head else None),
                percent(candidate.tuned.accuracy if candidate.tuned else None),
                f"{candidate.standing.brier:.3f}" if candidate.standing else NOT_MEASURED,
                _outcome(search, candidate),
            ]
        )
    if search.is_for_detector:  # which has no linear probe, and is ranked by its mAP50
        rows[0][4] = "mAP50"
        return [[*row[:3], row[4], row[6]] for row in rows]
    return rows


def _outcome(search: Search, candidate: Candidate) -> str:
    if candidate.dropped and candidate.tuned:
        return f"{candidate.dropped}, after {counted(candidate.epochs or 0, 'epoch')}"
    if candidate.dropped:
        return candidate.dropped
    if candidate.shape == search.winner:
        return "chosen"
    return "" if candidate.fits else "over the budget"
