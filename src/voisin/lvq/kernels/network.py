"""The memory layout of the prototypes in kernels, and the primitive operations of all rules."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import (
    Array3D,
    IndexVector,
    LaneVector,
    Matrix,
    OutArray3D,
    OutMatrix,
    OutVector,
    Vector,
)
from voisin.jit.compiler import inline, routine, template
from voisin.jit.lanes import (
    LANE_COUNT,
    allocate_aligned_zeros,
    broadcast,
    compute_equality_mask,
    disable_loop_unrolling,
    extract_first_masked_int,
    get_lane_indices,
    load,
    pad_to_lanes,
    reduce_min,
    select_if_equal,
    select_if_less,
    select_max,
    select_min,
    store,
)
from voisin.lvq.embedding import ONE_HOT_VALUE, EmbeddedRows

BLOCK_ROWS = 4 * LANE_COUNT

# A coordinate that converges to exactly 0 becomes subnormal, and subnormals are slow on some processors.
_SUBNORMAL_GUARD = 1e-100


class Network(NamedTuple):
    """The prototypes, the metric and the work buffers of the kernels.

    Each prototype occupies one SIMD lane. The prototype axis is padded to a multiple of `LANE_COUNT`.
    """

    prototype_count: int
    prototypes: OutMatrix[np.float64]
    """One row per dimension and one column per prototype."""
    classes: Vector[np.float64]
    padding: Vector[np.float64]
    """0 for a prototype and infinity for a padding lane, so that a padding lane is never the nearest."""
    metric: OutArray3D[np.float64]
    """The transposed matrices Ω, with one row per dimension and a padded last axis."""
    projected_prototypes: OutMatrix[np.float64]
    """The prototypes after projection by a shared metric."""
    input_vector: OutVector[np.float64]
    """The current training row, and one extra element for levels that have no dimension."""
    projected_input: OutVector[np.float64]
    distances: OutVector[np.float64]
    block_rows: OutMatrix[np.float64]
    """With the next two fields, the counterparts of the previous three for a block of `BLOCK_ROWS` rows."""
    block_projected: OutMatrix[np.float64]
    block_distances: OutMatrix[np.float64]
    winners: OutVector[np.int32]
    numeric_dimension_count: int
    """The index of the first one-hot dimension. `allocate_level_buffers` sets it and the next two fields."""
    level_dimensions: OutVector[np.int32]
    """The nonzero one-hot dimensions of the current training row."""
    level_squared_norms: OutVector[np.float64]
    """The squared norm of each prototype in the one-hot dimensions. Only `move_winner` updates it."""

    @classmethod
    def from_prototypes(
        cls, prototypes: Matrix[np.float64], classes: IndexVector, metric: Array3D[np.float64], rank: int
    ) -> "Network":
        """Copy the arguments into aligned buffers. `rank` is the output dimension of a shared metric."""
        prototype_count, dimension_count = prototypes.shape
        padded_count = pad_to_lanes(prototype_count)

        # One allocation holds the prototypes, their classes, the padding and the distances.
        prototype_buffer = allocate_aligned_zeros((dimension_count + 3, padded_count), np.float64)
        padded_prototypes = prototype_buffer[:dimension_count]
        padded_prototypes[:, :prototype_count] = prototypes.T
        padded_classes = prototype_buffer[-3]
        padded_classes[:prototype_count] = classes
        padded_classes[prototype_count:] = -1
        padded_classes.flags.writeable = False
        padding = prototype_buffer[-2]
        padding[prototype_count:] = np.inf
        padding.flags.writeable = False

        padded_metric = allocate_aligned_zeros((*metric.shape[:2], pad_to_lanes(metric.shape[2])), np.float64)
        padded_metric[:, :, : metric.shape[2]] = metric

        block_buffer = allocate_aligned_zeros(
            (2 * dimension_count + 1 + prototype_count, BLOCK_ROWS), np.float64
        )
        block_rows, block_projected, block_distances = np.split(
            block_buffer, [dimension_count + 1, -prototype_count]
        )
        return cls(
            prototype_count=prototype_count,
            prototypes=padded_prototypes,
            classes=padded_classes,
            padding=padding,
            metric=padded_metric,
            projected_prototypes=allocate_aligned_zeros((rank, padded_count), np.float64),
            input_vector=np.zeros(dimension_count + 1),
            projected_input=allocate_aligned_zeros((pad_to_lanes(max(rank, metric.shape[2])),), np.float64),
            distances=prototype_buffer[-1],
            block_rows=block_rows,
            block_projected=block_projected,
            block_distances=block_distances,
            winners=np.zeros(BLOCK_ROWS, np.int32),
            numeric_dimension_count=dimension_count,
            level_dimensions=np.empty(0, np.int32),
            level_squared_norms=np.empty(0),
        )

    def allocate_level_buffers(self, vectors: EmbeddedRows) -> "Network":
        """Return the network with the buffers that training on the nominal columns of `vectors` needs."""
        numeric_count = vectors.numbers.shape[1]
        squared_norms = allocate_aligned_zeros(self.distances.shape, np.float64)
        squared_norms[:] = (self.prototypes[numeric_count:] ** 2).sum(axis=0)
        return self._replace(
            numeric_dimension_count=numeric_count,
            level_dimensions=np.empty(vectors.level_dimensions.shape[1], np.int32),
            level_squared_norms=squared_norms,
        )


@inline
def load_input_vector(network: Network, vectors: EmbeddedRows, row_index: int) -> None:
    """Expand row `row_index` of `vectors` into `network.input_vector` and `network.level_dimensions`."""
    input_vector = network.input_vector
    numeric_count = vectors.numbers.shape[1]
    for j in range(numeric_count):
        input_vector[j] = vectors.numbers[row_index, j] + _SUBNORMAL_GUARD
    if vectors.level_dimensions.shape[1]:
        for j in range(len(input_vector) - numeric_count):
            input_vector[np.uint64(numeric_count + j)] = _SUBNORMAL_GUARD
        for j in range(vectors.level_dimensions.shape[1]):
            network.level_dimensions[j] = vectors.level_dimensions[row_index, j]
            input_vector[np.uint32(vectors.level_dimensions[row_index, j])] = ONE_HOT_VALUE


@template
def sum_squares(
    multiply_add: Callable[[LaneVector, LaneVector, LaneVector], LaneVector],
    prototypes: Matrix[np.float64],
    vector: Vector[np.float64],
    network: Network,
) -> None:
    """Fill `network.distances` with ‖`vector` − w‖² for each column w of `prototypes`.

    `multiply_add(total, a, b)` returns total + a b, and so determines the rounding.
    """
    lane = 0
    # Four independent accumulators hide the latency of the additions.
    while lane + 4 * LANE_COUNT <= prototypes.shape[1]:
        sum0 = broadcast(0.0)
        sum1 = broadcast(0.0)
        sum2 = broadcast(0.0)
        sum3 = load(network.padding, lane + 3 * LANE_COUNT)
        for j in range(prototypes.shape[0]):
            x = broadcast(vector[j])
            delta0 = x - load(prototypes, (j, lane))
            delta1 = x - load(prototypes, (j, lane + LANE_COUNT))
            delta2 = x - load(prototypes, (j, lane + 2 * LANE_COUNT))
            delta3 = x - load(prototypes, (j, lane + 3 * LANE_COUNT))
            sum0 = multiply_add(sum0, delta0, delta0)
            sum1 = multiply_add(sum1, delta1, delta1)
            sum2 = multiply_add(sum2, delta2, delta2)
            sum3 = multiply_add(sum3, delta3, delta3)
        store(network.distances, lane, sum0)
        store(network.distances, lane + LANE_COUNT, sum1)
        store(network.distances, lane + 2 * LANE_COUNT, sum2)
        store(network.distances, lane + 3 * LANE_COUNT, sum3)
        lane += 4 * LANE_COUNT
    while lane < prototypes.shape[1]:
        sum0 = load(network.padding, lane)
        for j in range(prototypes.shape[0]):
            delta0 = vector[j] - load(prototypes, (j, lane))
            sum0 = multiply_add(sum0, delta0, delta0)
        store(network.distances, lane, sum0)
        lane += LANE_COUNT


@inline
def _add_rounded_product(total: LaneVector, left: LaneVector, right: LaneVector) -> LaneVector:
    """Return `total + left * right` without a fused multiply-add."""
    return total + left * right


@inline
def compute_squared_distances(
    prototypes: Matrix[np.float64], vector: Vector[np.float64], network: Network
) -> None:
    """Fill `network.distances` with ‖`vector` − w‖², summed in the order of the dimensions, as in R."""
    sum_squares(_add_rounded_product, prototypes, vector, network)


@inline
def _reduce_argmin(minima: LaneVector, indices: LaneVector) -> int:
    """Return the lowest of `indices` among the lanes in which `minima` is smallest."""
    minimum = broadcast(reduce_min(minima))
    mask = compute_equality_mask(minima, minimum)
    if mask & (mask - 1):
        return int(reduce_min(select_if_equal(minima, minimum, indices, broadcast(np.inf))))
    return extract_first_masked_int(indices, mask)


@inline
def find_nearest(distances: Vector[np.float64]) -> int:
    """Return the index of the minimum of `distances`. Ties go to the lowest index."""
    minima = broadcast(np.inf)
    argmins = broadcast(0.0)
    indices = get_lane_indices()
    for lane in range(0, len(distances), LANE_COUNT):
        lane_distances = load(distances, lane)
        argmins = select_if_less(lane_distances, minima, indices, argmins)
        minima = select_min(lane_distances, minima)
        indices = indices + LANE_COUNT
    return _reduce_argmin(minima, argmins)


@inline
def find_nearest_same_and_other(
    classes: Vector[np.float64], label: float, distances: Vector[np.float64]
) -> tuple[int, int]:
    """Return the indices of the nearest prototype of class `label` and the nearest of any other class."""
    infinity = broadcast(np.inf)
    labels = broadcast(label)
    indices = get_lane_indices()
    same_minima = infinity
    same_argmins = broadcast(0.0)
    other_minima = infinity
    other_argmins = broadcast(0.0)
    for lane in range(0, len(distances), LANE_COUNT):
        lane_distances = load(distances, lane)
        lane_classes = load(classes, lane)
        same_distances = select_if_equal(lane_classes, labels, lane_distances, infinity)
        other_distances = select_if_equal(lane_classes, labels, infinity, lane_distances)
        same_argmins = select_if_less(same_distances, same_minima, indices, same_argmins)
        other_argmins = select_if_less(other_distances, other_minima, indices, other_argmins)
        same_minima = select_min(same_distances, same_minima)
        other_minima = select_min(other_distances, other_minima)
        indices = indices + LANE_COUNT
    return _reduce_argmin(same_minima, same_argmins), _reduce_argmin(other_minima, other_argmins)


@inline
def move_prototype(
    prototypes: OutMatrix[np.float64], prototype_index: int, vector: Vector[np.float64], step_size: float
) -> None:
    """Update one prototype: w ← w + `step_size` (`vector` − w).

    Full SIMD vectors are stored, because a vector load stalls after a narrower store.
    """
    lane, step_sizes = create_lane_vector(prototype_index, step_size)
    move_lanes(prototypes, lane, vector, step_sizes)


@inline
def create_lane_vector(prototype_index: int, value: float) -> tuple[int, LaneVector]:
    """Return the offset of a prototype's SIMD vector, and a vector with `value` in its lane, 0 elsewhere."""
    lane = prototype_index & -LANE_COUNT
    return lane, select_if_equal(
        get_lane_indices(), broadcast(prototype_index - lane), broadcast(value), broadcast(0.0)
    )


@inline
def move_lanes(
    prototypes: OutMatrix[np.float64], lane: int, vector: Vector[np.float64], step_sizes: LaneVector
) -> None:
    """Update the `LANE_COUNT` prototypes that start at `lane`: w ← w + `step_sizes` (`vector` − w)."""
    for j in range(prototypes.shape[0]):
        coordinates = load(prototypes, (j, lane))
        store(prototypes, (j, lane), coordinates + step_sizes * (vector[j] - coordinates))


@routine
def reflect_at_bounds(prototypes: OutMatrix[np.float64], bounds: Matrix[np.float64]) -> None:
    """Reflect coordinates that are outside `bounds` back into them.

    Clipping alone would move a prototype onto the rows that repelled it.
    """
    disable_loop_unrolling()
    for j in range(bounds.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        for lane in range(0, prototypes.shape[1], LANE_COUNT):
            x = load(prototypes, (j, lane))
            x = select_min(select_max(x, 2 * low - x), 2 * high - x)
            store(prototypes, (j, lane), select_min(select_max(x, low), high))
