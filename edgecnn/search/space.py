"""Find the architectures that fit a budget: a backbone, its depth, its width and its input size.

Latency and file size hardly depend on the weights, so latency proxies are measured in their place.
"""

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
from edgecnn.runtime.card import DETECTION, ModelCard, Preprocessing, attach_card
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.settings import DETECTOR_SIZE_STEP, Head, TrainSettings, input_sides
from edgecnn.training.defaults import TINY_PHOTO_SIZE, choose_teacher
from edgecnn.training.detection.head import with_detection_head
from edgecnn.training.multi_stage_head import with_multi_stage_head

SIZES: tuple[int, ...] = tuple(range(16, 257, 8))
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
# After a depth whose file is small enough, the next that is tried is at least this much less.
_DEPTH_STEP = 0.195
# For each backbone, stop after this many depths and this many widths that fit.
_MAX_DEPTHS = 3
_MAX_WIDTHS = 2
# A whole network that fits at this size beats its shallower and narrower variants at a larger one.
_ENOUGH_SIZE = 64
_ENOUGH_SIZE_FOR_BOXES = 192
# A backbone that gets under this fraction of the best one's input size is not worth more timing.
_MIN_RELATIVE_SIZE = 0.55
_MAX_SCRATCH_SIZE = 96
# The least at which the last stage is still a map, which a multi-stage head pools.
_BUILD_SIZE = 64
_PROVENANCE_BYTES = 1500
_LATENCY_MARGIN = 0.02


def reference_file() -> bytes:
    """Return the int8 file that every latency proxy is timed against."""
    proxy = LatencyProxy(with_head(build_backbone(MODELS["resnet8"], 32), 10))
    return proxy.flatbuffer(ModelCard((), Preprocessing(64, 64)))


def network_of(shape: Architecture) -> Architecture:
    """Return a key that is the same for one network at any input size."""
    return replace(shape, size=0)


@dataclass
class SearchSpace:
    """The architectures that a search may choose from. `tried` gathers those that it examines."""

    budget: Budget
    given: TrainSettings  # whatever is set here is not searched
    card: ModelCard
    photo_size: float  # the longer edge of a typical photo. For a detector, the input that it needs
    p95_ms: Callable[[bytes], float]  # times a .tflite file on the device
    photo_count: int = 0  # at most so many are recorded in the file
    tuned_head: Head | None = None  # for pretrained networks
    excluded: frozenset[Architecture] = frozenset()  # networks, as `network_of` gives them
    tried: dict[Architecture, Candidate] = field(default_factory=dict)
    _full_networks: dict[str, Graph] = field(default_factory=dict)

    def find_fitting(self, hurried: Callable[[], bool]) -> list[Candidate]:
        """Return, for each backbone, depth and width worth trying, the largest size that fits.

        Once something fits and `hurried` returns True, no further backbone is tried.
        """
        given = self.given
        fitting = []
        if self._detects:
            return self._explore(hurried, pretrained=given.pretrained is not False)
        if given.pretrained is not False:
            fitting += self._explore(hurried, pretrained=True)
        may_be_scratch = given.epochs != 0 and not (given.pretrained or given.weights)
        if may_be_scratch and (not fitting or self.photo_size <= TINY_PHOTO_SIZE):
            fitting += self._explore(hurried, pretrained=False)
        return fitting

    def find_similar(self, shape: Architecture) -> list[Candidate]:
        """Return the variants of `shape`'s backbone that fit, or else those of another backbone."""
        variants = list(self._variants(shape, min_size=0))
        return variants or self.find_fitting(hurried=lambda: True)

    def fit_size(
        self, shape: Architecture, proxy: LatencyProxy, slowdown: float = 1
    ) -> Candidate | None:
        """Find the largest input size that fits, up to `shape`'s.

        The real file is taken to need `slowdown` times as long as the proxy.
        """
        sizes = [size for size in self._sizes(shape) if size <= shape.size]
        return self._bisect(shape, proxy, sizes, shape.size, slowdown)

    def largest_size(self, fitting: Sequence[Candidate]) -> int:
        """Return the largest input size that these candidates or their teacher will need."""
        sizes = [candidate.shape.size for candidate in fitting]
        if not self._detects and any(candidate.shape.pretrained for candidate in fitting):
            sizes.append(choose_teacher(self._max_pretrained_size)["size"])
        return max(sizes)

    def proxy_for(self, shape: Architecture) -> LatencyProxy:
        """Build the latency proxy of an architecture. It serves for any input size."""
        if shape.model not in self._full_networks:
            spec = find_model(shape.model)
            backbone = build_backbone(
                spec, max(_BUILD_SIZE, spec.min_size), **self.given.architecture
            )
            self._full_networks[shape.model] = with_head(backbone, len(self.card.labels))
        graph = truncate_depth(self._full_networks[shape.model], shape.depth)
        if self._detects:
            graph = with_detection_head(graph, len(self.card.labels))
        elif self.given.head == "multi-stage" or (
            self.tuned_head == "multi-stage" and shape.pretrained
        ):
            graph = with_multi_stage_head(graph)
        return LatencyProxy(scale_width(graph, shape.width))

    @property
    def _detects(self) -> bool:
        return self.card.task == DETECTION

    @property
    def _max_pretrained_size(self) -> int:
        """A pretrained network gains from enlarging a tiny photo, up to about four times."""
        return SIZES[bisect.bisect(SIZES, max(32, 4 * self.photo_size)) - 1]

    def _backbones(self, *, pretrained: bool) -> list[ModelSpec]:
        if self.given.model is not None:
            spec = find_model(self.given.model)
            return [spec] if spec.checkpoint or self.given.weights or not pretrained else []
        specs = [
            MODELS[name] for name in (_PRETRAINED if pretrained or self._detects else _SCRATCH)
        ]
        return [spec for spec in specs if spec.min_size <= (self.given.size or NOMINAL_SIZE)]

    def _explore(self, hurried: Callable[[], bool], *, pretrained: bool) -> list[Candidate]:
        fitting: list[Candidate] = []
        for spec in self._backbones(pretrained=pretrained):
            if fitting and hurried():
                break
            best_size = max((candidate.shape.size for candidate in fitting), default=0)
            backbone = Architecture(spec.name, pretrained, spec.size)
            if any(self._is_enough(candidate.shape) for candidate in fitting):
                whole = self.fit_size(
                    replace(backbone, size=self._sizes(backbone)[-1]), self.proxy_for(backbone)
                )
                fitting += [whole] if whole and network_of(backbone) not in self.excluded else []
            else:
                fitting += self._variants(backbone, _MIN_RELATIVE_SIZE * best_size)
        return fitting

    def _is_enough(self, shape: Architecture) -> bool:
        """Say whether this is a whole network with an input that no cut-down one will beat."""
        is_whole = shape.depth == shape.width == 1
        enough = _ENOUGH_SIZE_FOR_BOXES if self._detects else _ENOUGH_SIZE
        return is_whole and shape.size >= min(enough, self._sizes(shape)[-1])

    def _variants(self, backbone: Architecture, min_size: float) -> Iterator[Candidate]:
        """Yield the depths and widths of one backbone that fit, each at its largest size.

        Less depth or width is worth trying only to fit at all, or if the input would be tiny.
        """
        sizes = self._sizes(backbone)
        widths = [self.given.width] if "width" in self.given.given() else _WIDTHS
        guess = backbone.size
        widths_that_fit = 0
        for width in widths:
            reached = 0  # the largest size that fits at this width
            depths = self._depths_within_max_bytes(replace(backbone, width=width))
            for depths_tried, (shape, proxy) in enumerate(depths, start=1):
                best = self._bisect(shape, proxy, sizes, guess)
                if best and best.shape.size > reached:
                    reached = best.shape.size
                    guess = reached
                    yield best
                    is_largest = reached == sizes[-1] and shape.depth == 1
                    if reached < min_size or is_largest or self._is_enough(best.shape):
                        return
                has_tried_enough = depths_tried >= _MAX_DEPTHS or width < 1
                if reached == sizes[-1] or (reached and has_tried_enough):
                    break
            widths_that_fit += bool(reached)
            if widths_that_fit == _MAX_WIDTHS:
                return

    def _depths_within_max_bytes(
        self, shape: Architecture
    ) -> Iterator[tuple[Architecture, LatencyProxy]]:
        """Yield ever shallower variants, from the deepest whose file is small enough."""
        depths: Sequence[float] = _DEPTHS if shape.pretrained else (1.0,)
        if "depth" in self.given.given():
            depths = [self.given.depth]
        max_depth = 1.0
        for depth in depths:
            if depth > max_depth:
                continue
            variant = replace(shape, depth=depth, size=self._sizes(shape)[0])
            if network_of(variant) in self.excluded:
                continue
            proxy = self.proxy_for(variant)
            if self._examine(variant, proxy, timed=False).fits:
                yield variant, proxy
                max_depth = depth - _DEPTH_STEP

    def _sizes(self, shape: Architecture) -> list[int]:
        if self.given.size is not None:
            return [self.given.size]
        if self._detects:
            return list(range(_BUILD_SIZE, int(self.photo_size) + 1, DETECTOR_SIZE_STEP))
        # From scratch, enlarging adds nothing, and a large input takes hours to learn from.
        max_scratch_size = min(self.photo_size + 7, _MAX_SCRATCH_SIZE)
        max_size = self._max_pretrained_size if shape.pretrained else max_scratch_size
        sizes = [size for size in SIZES if size >= find_model(shape.model).min_size]
        return [size for size in sizes if size <= max_size] or sizes[:1]

    def _bisect(
        self,
        shape: Architecture,
        proxy: LatencyProxy,
        sizes: list[int],
        guess: float,
        slowdown: float = 1,
    ) -> Candidate | None:
        """Find the largest size that fits. Latency goes as the area, which guides each guess."""
        best = None
        low = 0
        high = len(sizes) - 1
        while low <= high:
            index = min(max(bisect.bisect(sizes, guess) - 1, low), high)
            candidate = self._examine(replace(shape, size=sizes[index]), proxy, slowdown)
            if candidate.fits:
                best = candidate
                low = index + 1
            else:
                high = index - 1
            guess = math.inf
            if candidate.p95_ms and self.budget.latency_ms is not None:
                guess = sizes[index] * math.sqrt(self.budget.latency_ms / candidate.p95_ms)
        return best

    def _examine(
        self,
        shape: Architecture,
        proxy: LatencyProxy,
        slowdown: float = 1,
        *,
        timed: bool = True,
    ) -> Candidate:
        """Estimate an architecture's file size and, if that fits, its latency."""
        preprocessing = Preprocessing(*input_sides(shape.size, self.given.aspect))
        flatbuffer = proxy.flatbuffer(replace(self.card, preprocessing=preprocessing))
        file_bytes = (
            len(attach_card(flatbuffer, self.card)) + proxy.repair_bytes + _PROVENANCE_BYTES
        )
        file_bytes += stored_bytes(self.photo_count, file_bytes)
        fits = self.budget.max_bytes is None or file_bytes <= self.budget.max_bytes
        p95 = None
        if fits and timed and self.budget.latency_ms is not None:
            p95 = self.p95_ms(flatbuffer) * proxy.repair_slowdown * slowdown
            fits = p95 * (1 + _LATENCY_MARGIN) <= self.budget.latency_ms
        candidate = Candidate(shape, file_bytes, p95, fits)
        if timed or not fits:
            self.tried[shape] = candidate
        return candidate
