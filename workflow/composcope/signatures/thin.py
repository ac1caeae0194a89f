"""Find the shapes that have two equations or more, such as a curve in space.

Such shapes seldom meet, so a ball around one of their points holds little else. The ball's own
equations then say which further points belong, and those refine the equations.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from composcope.core.arrays import Floats, Integers, Mask
from composcope.signatures.varieties import BAND, REACH, Variety, beyond_chance, radius

MOST_RANK = 30
"""The most dimensions that one such shape may span."""

# How hard the search tries. benchmarks/discovery.py shows what a change costs.
_SEEDS = 24
_RIVALS = 3
_MOST_FITTED = 3000
_MOST_COMPARED = 500
_MOST_STEPS = 80
_LEAST_ONWARD = 3
# A curve goes onward only at under 45° to its tangent.
_MOST_SINE = 0.7


@dataclass(frozen=True)
class ThinSearch:
    """One search for the shapes that have two equations or more."""

    points: Floats
    degree: int
    noise: float
    min_points: int
    rng: np.random.Generator

    def run(self) -> list[tuple[Variety, Mask]]:
        """Return each shape, with its points."""
        shapes: list[tuple[Variety, Mask]] = []
        free = np.ones(len(self.points), dtype=bool)
        while free.sum() >= self.min_points:
            rivals = list(self._rivals(free))
            if not rivals:
                break
            # A ball that caught two shapes gives their union, which is larger in dimension or span.
            best = min(rivals, key=lambda variety: (variety.dimension, variety.flat.rank))
            members = free & (best.offsets(self.points, self.noise, REACH) <= 1)
            free = free & ~members
            apart = []
            for other, other_members in shapes:
                # Pieces of one shape have equations in common: together they need no new form.
                joined = self._fit(members | other_members)
                keeps_form = _form(joined) in (_form(other), _form(best))
                if other.dimension == best.dimension and keeps_form:
                    best = joined
                    members = members | other_members
                else:
                    apart.append((other, other_members))
            shapes = [*apart, (best, members)]
        return shapes

    def _rivals(self, free: Mask) -> Iterator[Variety]:
        """Yield a few shapes, each grown from the smallest ball around a seed that gives one."""
        rows = np.flatnonzero(free)
        count = 0
        for seed in self.rng.permutation(rows)[:_SEEDS]:
            squared_gaps = ((self.points[rows] - self.points[seed]) ** 2).sum(axis=1)
            nearest = rows[squared_gaps.argsort()]
            size = max(self.min_points, 12)
            while size < 2 * min(len(rows), _MOST_FITTED):
                ball = np.zeros_like(free)
                ball[nearest[:size]] = True
                start = self._fit(ball)
                if start.flat.rank > MOST_RANK:
                    break
                if 2 * start.flat.rank < ball.sum():
                    grown = self._grown(start, free)
                    if grown is not None:
                        yield grown
                        count += 1
                        break
                size *= 2
            if count == _RIVALS:
                return

    def _fit(self, members: Mask) -> Variety:
        points = self.points[members]
        return Variety.fit(points[:: len(points) // _MOST_FITTED + 1], self.degree, self.noise)

    def _grown(self, variety: Variety, free: Mask) -> Variety | None:
        """Take in the points that fit, and fit again, until nothing is gained."""
        most = 0
        stalled = False
        whole = None
        for _ in range(_MOST_STEPS):
            if variety.codimension < 2 or not 1 <= variety.flat.rank <= MOST_RANK:
                break
            offsets = variety.offsets(self.points, self.noise, BAND)
            members = free & (offsets <= 1)
            count = int(members.sum())
            if count < 6:
                break
            if count > most:
                most = count
                stalled = False
            else:
                onward = self._onward(variety, members, free)
                ends_here = onward.sum() < _LEAST_ONWARD
                # A mere piece of a shape has the rest of that shape just beside it.
                if self._stands_out(variety, offsets[free], 3 if ends_here else 12):
                    whole = variety
                if ends_here or stalled:
                    break
                members = members | onward
                stalled = True
            variety = self._fit(members)
        return whole

    def _onward(self, variety: Variety, members: Mask, free: Mask) -> Mask:
        """The points that lie just ahead of a curve's or a surface's edge, along its tangents.

        Equations that were fitted to a piece of a shape often fail just beyond that piece.
        """
        onward = np.zeros_like(free)
        if variety.dimension > 2:
            return onward
        on_shape = self.points[members][:: members.sum() // _MOST_COMPARED + 1]
        pairwise = cdist(on_shape, on_shape)
        spacing = np.median(np.sort(pairwise, axis=1)[:, min(10, len(on_shape) - 1)])
        band = self.noise * radius(BAND, variety.codimension)
        reach = max(4 * band, 2 * spacing)
        rows = np.flatnonzero(free & ~members)
        if not len(rows):
            return onward
        gaps = cdist(self.points[rows], on_shape)
        for index in np.flatnonzero(gaps.min(axis=1) <= reach)[:_MOST_COMPARED]:
            near = on_shape[pairwise[gaps[index].argmin()] <= reach]
            centre = near.mean(axis=0)
            tangents = np.linalg.svd(near - centre, full_matrices=False)[2][: variety.dimension]
            step = self.points[rows[index]] - centre
            off_tangent = np.linalg.norm(step - tangents.T @ (tangents @ step))
            onward[rows[index]] = off_tangent <= _MOST_SINE * gaps[index].min()
        return onward

    def _stands_out(self, variety: Variety, offsets: Floats, contrast: int) -> bool:
        on = (offsets <= 1).sum()
        beside = ((offsets > 1) & (offsets <= 4)).sum()
        size = len(variety.polynomials)
        enough = on >= max(self.min_points, 2 * size, contrast * beside)
        return enough and beyond_chance(offsets, size)


def _form(variety: Variety) -> tuple[int, ...]:
    return variety.dimension, variety.flat.rank, *variety.polynomials.shape


# Shapes that no few equations describe, as the views of a turning object are: find them as
# connected pieces of the neighbour graph, and join those whose moment matrices agree.

_LINKED = 5
_LOCAL = 10
_MOST_POINTS = 3000
# A shape's local dimension must be under this share of what shapeless points would have.
_THIN = 0.75


def neighbour_distances(points: Floats, count: int) -> Floats:
    """Return the distances to the `count` nearest neighbours, of a few thousand points at most."""
    asked = points[:: len(points) // _MOST_POINTS + 1]
    return np.asarray(KDTree(points).query(asked, min(count + 1, len(points)))[0])[:, 1:]


def local_dimension(points: Floats) -> float:
    """Estimate the dimension from how fast neighbours' distances grow (Levina and Bickel)."""
    distances = neighbour_distances(points, _LOCAL).clip(1e-300)
    return float(1 / max(np.log(distances[:, -1:] / distances[:, :-1]).mean(), 1e-9))


def thin_pieces(points: Floats, min_points: int, rng: np.random.Generator) -> list[Integers]:
    """Return the rows of each piece that is thinner than a Gaussian cloud of equal covariance."""
    if len(points) < max(min_points, _LOCAL):
        return []
    rows = np.sort(rng.permutation(len(points))[:_MOST_POINTS])
    left, singular, _ = np.linalg.svd(points[rows] - points[rows].mean(axis=0), full_matrices=False)
    reduced = (left * singular)[:, :MOST_RANK]
    # Views of a symmetric object repeat but for round-off, and would be each other's neighbours.
    distinct = np.unique((reduced / reduced.std()).round(3), axis=0, return_index=True)[1]
    rows = rows[distinct]
    reduced = reduced[distinct]
    shapeless = rng.normal(size=reduced.shape) * reduced.std(axis=0)
    dimension_limit = _THIN * local_dimension(shapeless)
    if len(rows) <= max(min_points, _LINKED) or local_dimension(reduced) >= dimension_limit:
        return []
    piece_of = _joined(reduced, _connected(reduced))
    pieces = (np.flatnonzero(piece_of == piece) for piece in np.unique(piece_of))
    return [
        rows[piece]
        for piece in pieces
        if len(piece) >= min_points and local_dimension(reduced[piece]) < dimension_limit
    ]


def _connected(points: Floats) -> Integers:
    """Two points are linked if each is among the other's nearest."""
    nearest = np.asarray(KDTree(points).query(points, _LINKED + 1)[1])
    starts = np.repeat(np.arange(len(points)), _LINKED + 1)
    graph = csr_array((np.ones(nearest.size), (starts, nearest.ravel())))
    return np.asarray(connected_components(graph.multiply(graph.T), directed=False)[1])


def _joined(points: Floats, piece_of: Integers) -> Integers:
    """Join the two pieces whose union saves most coding length, until none saves any (Ma, Derksen,
    Hong and Wright). A short code means a moment matrix with a large null space."""
    total, dimension = points.shape
    resolution = 2 * np.median(neighbour_distances(points, 1))
    lifted = np.c_[np.ones(total), points / resolution]
    pieces = [lifted[piece_of == label] for label in np.unique(piece_of)]
    moments = np.array([piece.T @ piece for piece in pieces])

    def coding_length(moments: Floats) -> Floats:
        count = moments[..., 0, 0]
        mean = moments[..., 0, 1:] / count[..., None]
        second_moments = moments[..., 1:, 1:] / count[..., None, None]
        covariance = second_moments - mean[..., None] * mean[..., None, :]
        log_volume = np.linalg.slogdet(np.eye(dimension) + dimension * covariance)[1]
        shape = (count + dimension) * log_volume
        place = dimension * np.log1p(np.vecdot(mean, mean))
        return np.asarray((shape + place) / 2 - count * np.log(count / total))

    lengths = coding_length(moments)
    alive = np.ones(len(moments), bool)

    def savings_with(piece: int) -> Floats:
        savings = lengths + lengths[piece] - coding_length(moments + moments[piece])
        return np.where(alive & (np.arange(len(alive)) != piece), savings, -np.inf)

    savings = np.array([savings_with(piece) for piece in range(len(moments))])
    while savings.max() > 0:
        kept, gone = divmod(int(savings.argmax()), len(savings))
        moments[kept] += moments[gone]
        lengths[kept] = coding_length(moments[kept])
        alive[gone] = False
        piece_of = np.where(piece_of == gone, kept, piece_of)
        savings[gone] = savings[:, gone] = -np.inf
        savings[kept] = savings[:, kept] = savings_with(kept)
    return piece_of
