"""The accuracy gate for a compressed model: its verdict, and the rules that all tasks share.

Each task applies them in its `gate` module.
"""

from dataclasses import dataclass

from edgecnn.tasks.scores import Scores

GATE_OFF = 100  # as --max-drop
# How much more than --max-drop one class may lose, as a fraction.
CLASS_DROP_ALLOWED = 0.10
# How many times --max-drop a stricter metric, such as a detector's mAP50-95, may lose.
STRICT_ALLOWANCE = 2
# The share of cases, beyond --max-drop, on which the two models may differ.
_DISAGREEMENT_ALLOWED = 0.10
# Rounding mostly flips photos that were in doubt, and so gains nearly as many as it loses.
_DROP_PER_CHANGED_ANSWER = 0.3
_DROP_PER_NAT = 0.5


@dataclass(frozen=True)
class Verdict:
    """How a compressed candidate compares with its float reference on the validation photos."""

    reference: Scores
    candidate: Scores
    max_drop: float  # points; every other figure is a fraction
    drop: float
    drop_interval: tuple[float, float]  # paired, 90%
    agreement: float  # of the top class, or of a detector's confident boxes
    divergence: float  # mean KL(reference || candidate), in nats
    failures: tuple[str, ...]
    strict_drop: float | None = None  # in a detector's mAP50-95

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def within_limit(self) -> bool:
        """Whether the measured drop is within --max-drop. A larger one may pass as chance."""
        worst = max(self.drop, (self.strict_drop or 0) / STRICT_ALLOWANCE)
        return round(100 * worst, 9) <= self.max_drop

    @property
    def probably_past_limit(self) -> bool:
        """Whether agreement or divergence predicts a drop past --max-drop.

        On a few hundred photos, both are steadier signals than accuracy is.
        """
        if self.max_drop >= GATE_OFF:
            return False
        # One changed answer is too few to go by.
        changed = max(0.0, 1 - self.agreement - 1 / self.reference.images)
        expected = max(_DROP_PER_CHANGED_ANSWER * changed, _DROP_PER_NAT * self.divergence)
        return 100 * expected > self.max_drop


def drop_failures(drop: float, interval: tuple[float, float], max_drop: float) -> list[str]:
    """Report a drop in the main metric that is past `max_drop` points and beyond chance."""
    if round(100 * drop, 9) > max_drop and interval[0] > 0:
        return [f"the drop of {100 * drop:.1f} points is past --max-drop {max_drop:g}"]
    return []


def agreement_failures(changed: int, total: int, max_drop: float, cases: str) -> list[str]:
    """Report two models that disagree too often. `cases` is "photos" or "boxes"."""
    if changed <= 1:  # that proves nothing, however few cases there are
        return []
    agreement = 1 - changed / total
    floor = 1 - _DISAGREEMENT_ALLOWED - max_drop / 100
    if agreement >= floor:
        return []
    return [f"the two agree on {agreement:.1%} of {cases}, under the floor of {floor:.0%}"]
