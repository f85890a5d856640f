"""The four distances from a row to a prototype: Euclidean, weighted, and with a shared or a local matrix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Array3D, IndexVector, Matrix, OutMatrix, OutVector
from voisin.jit.compiler import kernel, template
from voisin.jit.lanes import LANE_COUNT, load, store
from voisin.lvq.embedding import EmbeddedRows
from voisin.lvq.kernels.classification import (
    classify_euclidean,
    classify_local,
    classify_projected,
    classify_weighted,
    clear_block,
    load_into_block,
)
from voisin.lvq.kernels.distances import project_prototypes, scale_prototypes
from voisin.lvq.kernels.network import BLOCK_ROWS, Network


class Assignment(NamedTuple):
    """The nearest prototype of each row, and optionally the distances to all prototypes."""

    winners: OutVector[np.int32]
    distances: OutMatrix[np.float64]
    """Squared distances, with a column per prototype, or none unless requested. Kernels use the transpose."""


@template
def _assign_blocks(
    classify: Callable[[Network], None], network: Network, vectors: EmbeddedRows, out: Assignment
) -> None:
    """Apply `classify` to `vectors` in blocks of `BLOCK_ROWS` rows, and write the results to `out`."""
    for start in range(0, len(vectors.numbers), BLOCK_ROWS):
        clear_block(network, vectors)
        for lane in range(min(BLOCK_ROWS, len(vectors.numbers) - start)):
            load_into_block(network, vectors, start + lane, lane)
        classify(network)
        for lane in range(0, BLOCK_ROWS, LANE_COUNT):
            store(out.winners, start + lane, load(network.winners, lane))
            for prototype_index in range(len(out.distances)):
                distances = load(network.block_distances, (prototype_index, lane))
                store(out.distances, (prototype_index, start + lane), distances)


@kernel
def _assign_euclidean(network: Network, vectors: EmbeddedRows, out: Assignment) -> None:
    """Assign each row to the prototype that minimizes ‖x − w‖²."""
    _assign_blocks(classify_euclidean, network, vectors, out)


@kernel
def _assign_weighted(network: Network, vectors: EmbeddedRows, out: Assignment) -> None:
    """Assign each row to the prototype that minimizes Σ λⱼ (xⱼ − wⱼ)²."""
    scale_prototypes(network)
    _assign_blocks(classify_weighted, network, vectors, out)


@kernel
def _assign_projected(network: Network, vectors: EmbeddedRows, out: Assignment) -> None:
    """Assign each row to the prototype that minimizes ‖Ω (x − w)‖², with one shared Ω."""
    project_prototypes(network)
    _assign_blocks(classify_projected, network, vectors, out)


@kernel
def _assign_local(network: Network, vectors: EmbeddedRows, out: Assignment) -> None:
    """Assign each row to the prototype that minimizes ‖Ω (x − w)‖², with one Ω per prototype."""
    _assign_blocks(classify_local, network, vectors, out)


class Geometry(NamedTuple):
    """A form of distance, with the kernel that assigns rows to prototypes. Model files store `name`."""

    name: str
    kernel: Callable[[Network, EmbeddedRows, Assignment], None]

    def __reduce__(self) -> str:
        """Pickle by the name of the module constant, so that each geometry remains a singleton."""
        return self.name.upper()

    def get_metric_shape(self, prototype_count: int, dimension_count: int, rank: int) -> tuple[int, int, int]:
        """Return the shape of the metric array: (matrices, input dimensions, output dimensions)."""
        return {
            "plain": (0, dimension_count, 0),
            "weighted": (1, dimension_count, 1),
            "projected": (1, dimension_count, rank),
            "local": (prototype_count, dimension_count, rank),
        }[self.name]

    def create_network(
        self, prototypes: Matrix[np.float64], classes: IndexVector, metric: Array3D[np.float64]
    ) -> Network:
        """Copy `prototypes`, `classes` and `metric` into a `Network` with the buffers of this geometry."""
        rank = {"weighted": metric.shape[1], "projected": metric.shape[2]}.get(self.name, 0)
        return Network.from_prototypes(prototypes, classes, metric, rank)

    def assign_prototypes(
        self, network: Network, vectors: EmbeddedRows, *, return_distances: bool = False
    ) -> Assignment:
        """Find the nearest prototype of each row, and all squared distances if `return_distances` is set."""
        row_count = len(vectors.numbers)
        capacity = -(-row_count // BLOCK_ROWS) * BLOCK_ROWS
        distance_count = network.prototype_count if return_distances else 0
        out = Assignment(np.empty(capacity, np.int32), np.empty((distance_count, capacity)))
        self.kernel(network, vectors, out)
        return Assignment(out.winners[:row_count], out.distances[:, :row_count].T)

    def compute_distance_terms(
        self, metric: Array3D[np.float64], prototype_index: int, differences: Matrix[np.float64]
    ) -> Matrix[np.float64]:
        """Compute δⱼ (Λ δ)ⱼ, term j of the squared distance, for each row δ of `differences`.

        With a matrix metric, Λ = Ωᵀ Ω and terms can be negative.
        """
        if self.name == "plain":
            return differences * differences
        if self.name == "weighted":
            return (differences * metric[0, :, 0]) ** 2
        omega = metric[prototype_index % len(metric)]
        projected = np.einsum("ij,jr->ir", differences, omega)
        terms: Matrix[np.float64] = differences * np.einsum("ir,jr->ij", projected, omega)
        return terms


PLAIN = Geometry("plain", _assign_euclidean)
WEIGHTED = Geometry("weighted", _assign_weighted)
PROJECTED = Geometry("projected", _assign_projected)
LOCAL = Geometry("local", _assign_local)

GEOMETRIES = {geometry.name: geometry for geometry in (PLAIN, WEIGHTED, PROJECTED, LOCAL)}


def estimate_cost_per_row(network: Network) -> int:
    """Estimate the cost of processing one row with `network`, in multiplications."""
    return 256 + network.prototypes.size + network.metric.size + 2 * LANE_COUNT * len(network.prototypes)
