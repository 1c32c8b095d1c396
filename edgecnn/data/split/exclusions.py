"""Why a readable photo is left out of every split."""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

# Manifests store these codes, so they must never change. Their wording below may.
ExclusionReason: TypeAlias = Literal[
    "leak", "bridge", "conflict", "repeat", "mask", "blank", "taught"
]

REASONS: dict[ExclusionReason, str] = {
    "leak": "a duplicate of it, or its group, is in a held-out split",
    "bridge": "it would link photos that are in different splits",
    "conflict": "the same file is also in another class",
    "repeat": "an exact copy is kept",
    "mask": "it looks like a mask or a graphic, among photos",
    "blank": "it is blank",
    "taught": "a parent run has seen it, a duplicate or its group, so it cannot be a test photo",
}

# Releases up to 0.4.0 stored only these sentences, and no code.
_LEGACY_CODES: dict[str, ExclusionReason] = {
    "a copy, or its group, is in a held-out split": "leak",
    "it would join photos that are on different sides": "bridge",
    "the same file is also in another class": "conflict",
    "an exact copy is kept": "repeat",
    "it looks like a mask or a graphic, among photos": "mask",
    "it is blank": "blank",
    "the teacher has seen it, a copy of it or its group, so it cannot be a test photo": "taught",
    "a run that this one learns from has seen it, a copy or its group, so it is no test": "taught",
}


@dataclass(frozen=True)
class LeftOut:
    """A left-out photo, as a manifest or an audit records it."""

    sha256: str
    path: str
    reason: str  # for people to read; code goes by `cause`
    code: ExclusionReason | None = None

    @classmethod
    def of(cls, sha256: str, path: str, code: ExclusionReason) -> Self:
        """Record a reason as both its code and its sentence."""
        return cls(sha256, path, REASONS[code], code)

    @property
    def cause(self) -> ExclusionReason:
        """The reason's code, whichever release stored it."""
        return self.code or _LEGACY_CODES.get(self.reason, "leak")
