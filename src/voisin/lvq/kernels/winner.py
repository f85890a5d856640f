"""The search for the nearest prototype and its update, for LVQ1 and OLVQ1, which need no other prototype."""

import numpy as np

from voisin.jit.arrays import LaneVector
from voisin.jit.compiler import inline
from voisin.jit.lanes import LANE_COUNT, add_product, broadcast, load, reduce_sum, select_if_less_equal, store
from voisin.lvq.embedding import ONE_HOT_VALUE
from voisin.lvq.kernels.network import (
    Network,
    compute_squared_distances,
    create_lane_vector,
    find_nearest,
    move_lanes,
    sum_squares,
)

# An upper bound, per dimension, on the relative difference between fused and unfused sums of squares.
_ROUNDING_TOLERANCE = 1e-15


@inline
def find_winner(network: Network) -> int:
    """Return the index of the prototype nearest to `network.input_vector`, using fused multiply-adds.

    Without nominal columns, the result is that of `compute_squared_distances`, which is the fallback if
    rounding could change the winner. With nominal columns, `network.distances` omits the row's squared norm
    in the one-hot dimensions, which is the same for all prototypes.
    """
    sum_squares(
        add_product, network.prototypes[: network.numeric_dimension_count], network.input_vector, network
    )
    if len(network.level_dimensions):
        for lane in range(0, len(network.distances), LANE_COUNT):
            level_terms = add_product(
                load(network.level_squared_norms, lane),
                _sum_level_coordinates(network, lane)[0],
                broadcast(-2 * ONE_HOT_VALUE),
            )
            store(network.distances, lane, load(network.distances, lane) + level_terms)
        return find_nearest(network.distances)
    winner = find_nearest(network.distances)
    tie_counts = broadcast(0.0)
    tie_threshold = broadcast(
        network.distances[np.uint64(winner)] * (1 + _ROUNDING_TOLERANCE * len(network.input_vector))
    )
    for lane in range(0, len(network.distances), LANE_COUNT):
        distances = load(network.distances, lane)
        tie_counts += select_if_less_equal(distances, tie_threshold, broadcast(1.0), broadcast(0.0))
    if reduce_sum(tie_counts) == 1:
        return winner
    compute_squared_distances(network.prototypes, network.input_vector, network)
    return find_nearest(network.distances)


@inline
def move_winner(network: Network, winner: int, step_size: float) -> None:
    """Update prototype `winner` as `move_prototype` does, and also its entry of `level_squared_norms`.

    With a = `step_size`: ‖(1 − a) w + a x‖² = (1 − a)² ‖w‖² + 2 a (1 − a) w·x + a² ‖x‖².
    """
    lane, step_sizes = create_lane_vector(winner, step_size)
    if len(network.level_dimensions):
        coordinate_sums, level_count = _sum_level_coordinates(network, lane)
        retention = 1.0 - step_sizes
        increment = step_sizes * ONE_HOT_VALUE
        retained_terms = retention * retention * load(network.level_squared_norms, lane)
        input_terms = increment * (2.0 * retention * coordinate_sums + increment * level_count)
        store(network.level_squared_norms, lane, retained_terms + input_terms)
    move_lanes(network.prototypes, lane, network.input_vector, step_sizes)


@inline
def _sum_level_coordinates(network: Network, lane: int) -> tuple[LaneVector, float]:
    """Sum the coordinates of the `LANE_COUNT` prototypes at `lane` over the levels of the current row.

    Return the sums, and the number of those levels that have a dimension.
    """
    coordinate_sums = broadcast(0.0)
    level_count = 0.0
    for j in range(len(network.level_dimensions)):
        if network.level_dimensions[j] < len(network.prototypes):
            dimension = np.uint32(network.level_dimensions[j])
            coordinate_sums = coordinate_sums + load(network.prototypes, (dimension, lane))
            level_count = level_count + 1
    return coordinate_sums, level_count
