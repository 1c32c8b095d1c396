"""Which shapes of which models fit a budget. Latency hardly depends on weights, so none is used."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from edgecnn.compress.pruning.width_scaling import scale_width
from edgecnn.graph.graph import Graph
from edgecnn.graph.scaling import truncate_depth
from edgecnn.leakage.seen_photos import stored_bytes
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS, ModelSpec, find_model
from edgecnn.runs.searches import Architecture, Budget, Candidate
from edgecnn.runtime.card import ModelCard, attach_card
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.settings import TrainSettings
from edgecnn.training.defaults import TINY_PHOTO_SIZE

SIZES: tuple[int, ...] = (*range(16, 128, 8), *range(128, 257, 16))
# Stands for the input size, unless the user fixed one, before the search has chosen any. Only
# backbones that accept it take part, and the model card that counts towards a file's size names it.
NOMINAL_SIZE = 160

# The likeliest winners come first, in case the time runs out.
_PRETRAINED = (
    "mobilenetv4-small",
    "mobilenetv2",
    "mobilenetv3-small",
    "efficientnet-b0",
    "resnet18",
)
_SCRATCH = ("tinyconv", "resnet8")
_DEPTHS = (1.0, 0.98, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)
_WIDTHS = (1.0, 0.7, 0.5, 0.35, 0.25)
# Each cut that is tried keeps this much less than the last.
_DEPTH_STEP = 0.195
_CUTS = 3
# A backbone that gets under this share of the best one's resolution is not worth more timing.
_HOPELESS = 0.55
# For the provenance, and for the ops that a repair may add.
_SPARE_BYTES, _SPARE_TIME = 1500, 0.02


def reference_file() -> bytes:
    return LatencyProxy(with_head(build_backbone(MODELS["resnet8"], 32), 10)).flatbuffer(64)


@dataclass
class SearchSpace:
    budget: Budget
    given: TrainSettings  # whatever is set here is not searched
    card: ModelCard
    side: float  # of a typical photo
    p95_ms: Callable[[bytes], float]
    photo_count: int = 0  # at most so many are recorded in the file
    tried: dict[Architecture, Candidate] = field(default_factory=dict)
    _backbones: dict[str, Graph] = field(default_factory=dict)

    def fitting(self, hurried: Callable[[], bool]) -> list[Candidate]:
        """For each backbone, depth and width that is worth trying, the largest size that fits."""
        wants_weights = self.given.pretrained is not False
        found = self._explore(self._specs(pretrained=True) if wants_weights else [], True, hurried)
        may_be_scratch = self.given.epochs != 0 and not (
            self.given.pretrained or self.given.weights
        )
        if may_be_scratch and (not found or self.side <= TINY_PHOTO_SIZE):
            found += self._explore(self._specs(pretrained=False), False, hurried)
        return found

    def fit_size(
        self, shape: Architecture, stand_in: LatencyProxy, slowdown: float = 1
    ) -> Candidate | None:
        """The largest size up to `shape`'s that fits. Real files take `slowdown` times as long."""
        sizes = [size for size in self._sizes(shape) if size <= shape.size]
        return self._bisect(shape, stand_in, sizes, shape.size, slowdown)

    def largest_size(self, fitting: Sequence[Candidate]) -> int:
        """That a candidate or a teacher will need."""
        sizes = [self._most_for_pretrained if c.shape.pretrained else c.shape.size for c in fitting]
        return max(sizes)

    @property
    def _most_for_pretrained(self) -> int:
        """Such a network gains from enlarging a tiny picture, up to a point."""
        return SIZES[bisect.bisect(SIZES, max(32, 4 * self.side)) - 1]

    def stand_in(self, shape: Architecture) -> LatencyProxy:
        if shape.model not in self._backbones:
            spec = find_model(shape.model)
            backbone = build_backbone(spec, max(32, spec.min_size), **self.given.architecture)
            self._backbones[shape.model] = with_head(backbone, len(self.card.labels))
        return LatencyProxy(
            scale_width(truncate_depth(self._backbones[shape.model], shape.depth), shape.width)
        )

    def _specs(self, *, pretrained: bool) -> list[ModelSpec]:
        if self.given.model is not None:
            spec = find_model(self.given.model)
            return [spec] if spec.checkpoint or self.given.weights or not pretrained else []
        specs = [MODELS[name] for name in (_PRETRAINED if pretrained else _SCRATCH)]
        return [spec for spec in specs if spec.min_size <= (self.given.size or NOMINAL_SIZE)]

    def _explore(
        self, specs: Sequence[ModelSpec], pretrained: bool, hurried: Callable[[], bool]
    ) -> list[Candidate]:
        found: list[Candidate] = []
        for spec in specs:
            if found and hurried():
                break
            best = max((candidate.shape.size for candidate in found), default=0)
            found += self._variants(
                Architecture(spec.name, pretrained, spec.size), _HOPELESS * best
            )
        return found

    def _variants(self, shape: Architecture, least_size: float) -> Iterator[Candidate]:
        """Less depth or width is worth trying only for a larger picture, or to fit at all."""
        fixed, sizes = self.given.given(), self._sizes(shape)
        widths_that_fit, guess = 0, shape.size
        for width in [self.given.width] if "width" in fixed else _WIDTHS:
            reached = 0
            for cut, variant, stand_in in self._cuts(replace(shape, width=width)):
                best = self._bisect(variant, stand_in, sizes, guess)
                if best and best.shape.size > reached:
                    reached = guess = best.shape.size
                    yield best
                    if reached < least_size or (reached == sizes[-1] and variant.depth == 1):
                        return
                if reached == sizes[-1] or (reached and (cut + 1 >= _CUTS or width < 1)):
                    break
            widths_that_fit += bool(reached)
            if widths_that_fit == 2:
                return

    def _cuts(self, shape: Architecture) -> Iterator[tuple[int, Architecture, LatencyProxy]]:
        """From the deepest whose file is small enough."""
        depths = _DEPTHS if shape.pretrained else (1.0,)
        number, limit = 0, 1.0
        for depth in [self.given.depth] if "depth" in self.given.given() else depths:
            if depth <= limit:
                variant = replace(shape, depth=depth, size=self._sizes(shape)[0])
                stand_in = self.stand_in(variant)
                if self._examine(variant, stand_in, timed=False).fits:
                    yield number, variant, stand_in
                    number, limit = number + 1, depth - _DEPTH_STEP

    def _sizes(self, shape: Architecture) -> list[int]:
        if self.given.size is not None:
            return [self.given.size]
        # From scratch, enlarging adds nothing, and a large picture takes hours to learn from.
        most = self._most_for_pretrained if shape.pretrained else min(self.side + 7, 96)
        sizes = [size for size in SIZES if size >= find_model(shape.model).min_size]
        return [size for size in sizes if size <= most] or sizes[:1]

    def _bisect(
        self,
        shape: Architecture,
        stand_in: LatencyProxy,
        sizes: list[int],
        guess: float,
        slowdown: float = 1,
    ) -> Candidate | None:
        """Time goes roughly as the area, so each timing says where to cut next."""
        best, low, high = None, 0, len(sizes) - 1
        while low <= high:
            place = min(max(bisect.bisect(sizes, guess) - 1, low), high)
            candidate = self._examine(replace(shape, size=sizes[place]), stand_in, slowdown)
            if candidate.fits:
                best, low = candidate, place + 1
            else:
                high = place - 1
            guess = math.inf
            if candidate.p95_ms and self.budget.latency_ms is not None:
                guess = sizes[place] * math.sqrt(self.budget.latency_ms / candidate.p95_ms)
        return best

    def _examine(
        self,
        shape: Architecture,
        stand_in: LatencyProxy,
        slowdown: float = 1,
        *,
        timed: bool = True,
    ) -> Candidate:
        flatbuffer, budget = stand_in.flatbuffer(shape.size), self.budget
        size = len(attach_card(flatbuffer, self.card)) + _SPARE_BYTES
        size += stored_bytes(self.photo_count, size)
        fits, p95 = budget.max_bytes is None or size <= budget.max_bytes, None
        if fits and timed and budget.latency_ms is not None:
            p95 = self.p95_ms(flatbuffer) * stand_in.slowdown_by_repair * slowdown
            fits = p95 * (1 + _SPARE_TIME) <= budget.latency_ms
        candidate = Candidate(shape, size, p95, fits)
        if timed or not fits:
            self.tried[shape] = candidate
        return candidate
