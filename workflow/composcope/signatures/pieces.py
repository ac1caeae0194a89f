"""Shapes that no few equations describe, as the views of a turning object are: find them as
connected pieces of the neighbour graph, and join those whose moment matrices agree."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from composcope.common.arrays import Floats, Integers
from composcope.signatures.thin import MOST_RANK

_LINKED, _LOCAL = 5, 10
_MOST_POINTS = 3000
# A shape's local dimension must be under this share of what shapeless points would have.
_THIN = 0.75


def neighbour_distances(points: Floats, count: int) -> Floats:
    asked = points[:: len(points) // _MOST_POINTS + 1]
    return np.asarray(KDTree(points).query(asked, min(count + 1, len(points)))[0])[:, 1:]


def local_dimension(points: Floats) -> float:
    """From how fast the distances to ever more neighbours grow (Levina and Bickel)."""
    distances = neighbour_distances(points, _LOCAL).clip(1e-300)
    return float(1 / max(np.log(distances[:, -1:] / distances[:, :-1]).mean(), 1e-9))


def thin_pieces(points: Floats, min_points: int, rng: np.random.Generator) -> list[Integers]:
    """The rows of each piece that is thinner than a Gaussian cloud of the points' covariance."""
    if len(points) < max(min_points, _LOCAL):
        return []
    rows = np.sort(rng.permutation(len(points))[:_MOST_POINTS])
    left, singular, _ = np.linalg.svd(points[rows] - points[rows].mean(axis=0), full_matrices=False)
    reduced = (left * singular)[:, :MOST_RANK]
    # Views of a symmetric object repeat but for round-off, and would be each other's neighbours.
    distinct = np.unique((reduced / reduced.std()).round(3), axis=0, return_index=True)[1]
    rows, reduced = rows[distinct], reduced[distinct]
    most = _THIN * local_dimension(rng.normal(size=reduced.shape) * reduced.std(axis=0))
    if len(rows) <= max(min_points, _LINKED) or local_dimension(reduced) >= most:
        return []
    piece_of = _joined(reduced, _connected(reduced))
    pieces = (np.flatnonzero(piece_of == piece) for piece in np.unique(piece_of))
    return [
        rows[piece]
        for piece in pieces
        if len(piece) >= min_points and local_dimension(reduced[piece]) < most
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
    lifted = np.c_[np.ones(total), points / (2 * np.median(neighbour_distances(points, 1)))]
    moments = np.array(
        [(own := lifted[piece_of == label]).T @ own for label in np.unique(piece_of)]
    )

    def length(moments: Floats) -> Floats:
        count = moments[..., 0, 0]
        mean = moments[..., 0, 1:] / count[..., None]
        spread = (
            moments[..., 1:, 1:] / count[..., None, None] - mean[..., None] * mean[..., None, :]
        )
        shape = (count + dimension) * np.linalg.slogdet(np.eye(dimension) + dimension * spread)[1]
        place = dimension * np.log1p(np.vecdot(mean, mean))
        return np.asarray((shape + place) / 2 - count * np.log(count / total))

    lengths, alive = length(moments), np.ones(len(moments), bool)

    def savings_with(piece: int) -> Floats:
        savings = lengths + lengths[piece] - length(moments + moments[piece])
        return np.where(alive & (np.arange(len(alive)) != piece), savings, -np.inf)

    savings = np.array([*map(savings_with, range(len(moments)))])
    while savings.max() > 0:
        kept, gone = divmod(int(savings.argmax()), len(savings))
        moments[kept] += moments[gone]
        lengths[kept], alive[gone] = length(moments[kept]), False
        piece_of = np.where(piece_of == gone, kept, piece_of)
        savings[gone] = savings[:, gone] = -np.inf
        savings[kept] = savings[:, kept] = savings_with(kept)
    return piece_of
