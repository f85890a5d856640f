"""Detection of near-duplicates and outliers from nearest-neighbor distances."""

from typing import NamedTuple

import numpy as np

from voisin.base.formatting import format_number, format_percent, quote_text
from voisin.jit.arrays import Matrix, Vector
from voisin.knn.neighbor_index import NeighborIndex
from voisin.knn.settings import KNNSettings
from voisin.tables.schema import Column
from voisin.workflows.audit.finding import Finding, FindingFormatter

_K = 6
# The upper limit on a near-duplicate's ratio of its first to its k-th neighbor distance.
_MAX_DISTANCE_RATIO = 0.1
# The expected number of near-duplicates per table that are reported by chance.
_EXPECTED_FALSE_POSITIVES = 0.05
# An outlier's mean neighbor distance exceeds this multiple of the 90th percentile over all rows.
_OUTLIER_PERCENTILE_FACTOR = 2.0
# It also exceeds this number of standard deviations.
_MIN_OUTLIER_DEVIATIONS = 4.0


class _NeighborGraph(NamedTuple):
    """The `_K` nearest neighbors of each distinct row. Its nodes are numbered as in `row_indices`."""

    row_indices: Vector[np.intp]
    """The index of each node in the audited table."""
    columns: tuple[Column, ...]
    """The features, in the order of the distance terms."""
    neighbor_index: NeighborIndex
    distances: Matrix[np.float64]
    neighbors: Matrix[np.int64]

    def find_dominant_columns(self, nodes: Vector[np.intp], neighbor_count: int) -> Vector[np.intp]:
        """Find each node's column with the largest median distance term to `neighbor_count` neighbors."""
        terms = [
            self.neighbor_index.index.space.compute_terms(self.neighbor_index.rows, nodes, neighbors)
            for neighbors in self.neighbors[nodes, :neighbor_count].T
        ]
        column_indices: Vector[np.intp] = np.median(terms, axis=0).argmax(axis=0)
        return column_indices


def find_near_duplicates_and_outliers(
    formatter: FindingFormatter, distinct_indices: Vector[np.intp], jobs: int
) -> tuple[list[Finding], list[Finding]] | None:
    """Return the near-duplicates and the outliers among the rows `distinct_indices`, or None if too few.

    The metric is Euclidean, so that a single extreme value dominates a row's distances.
    """
    if len(distinct_indices) <= 2 * _K:
        return None
    table = formatter.table
    settings = KNNSettings.from_options(metric="euclidean", scale="robust")
    neighbor_index = NeighborIndex.fit(settings, table.take(distinct_indices), jobs)
    distances, neighbors = neighbor_index.find_nearest(None, _K, jobs=jobs)
    columns = table.schema.numeric + table.schema.nominal
    graph = _NeighborGraph(distinct_indices, columns, neighbor_index, distances, neighbors)
    return _find_near_duplicates(formatter, graph), _find_outliers(formatter, graph)


def _find_near_duplicates(formatter: FindingFormatter, graph: _NeighborGraph) -> list[Finding]:
    """Return one finding per pair of near-duplicates, in ascending order of distance ratio."""
    nodes, distance_ratios = _select_close_pairs(graph.distances, graph.neighbors[:, 0])
    findings = []
    for node, column_index in zip(nodes, graph.find_dominant_columns(nodes, 1), strict=True):
        nearest_indices = graph.row_indices[graph.neighbors[node, :1]]
        column_name = graph.columns[column_index].name
        evidence = (
            f"Near-duplicate of {formatter.format_rows(nearest_indices)}, at "
            f"{format_percent(distance_ratios[node])} of the distance to its sixth neighbour. The largest "
            f"difference is in {quote_text(column_name)}."
        )
        finding = formatter.create_finding(
            graph.row_indices[node],
            evidence,
            others=formatter.get_row_numbers(nearest_indices),
            column=column_name,
        )
        findings.append(finding)
    return findings


def _find_outliers(formatter: FindingFormatter, graph: _NeighborGraph) -> list[Finding]:
    """Return one finding per outlier, in descending order of mean neighbor distance."""
    mean_distances = graph.distances.mean(axis=1)
    deviations_per_unit = np.sqrt(len(graph.columns))
    threshold = max(
        _OUTLIER_PERCENTILE_FACTOR * np.quantile(mean_distances, 0.9),
        _MIN_OUTLIER_DEVIATIONS / deviations_per_unit,
    )
    nodes = np.flatnonzero(mean_distances > threshold)
    nodes = nodes[np.argsort(-mean_distances[nodes], kind="stable")]
    findings = []
    for node, column_index in zip(nodes, graph.find_dominant_columns(nodes, _K), strict=True):
        row_index = graph.row_indices[node]
        column = graph.columns[column_index]
        deviations = float(mean_distances[node] * deviations_per_unit)
        value = formatter.table.numbers[row_index, column_index] if column.kind == "numeric" else np.nan
        value_clause = "" if np.isnan(value) else f", where its value is {format_number(value)}"
        evidence = (
            f"Its neighbours are {format_number(deviations, 2)} standard deviations away. The largest "
            f"difference is in {quote_text(column.name)}{value_clause}."
        )
        findings.append(
            formatter.create_finding(row_index, evidence, column=column.name, deviations=deviations)
        )
    return findings


def _select_close_pairs(
    distances: Matrix[np.float64], nearest_nodes: Vector[np.int64]
) -> tuple[Vector[np.intp], Vector[np.float64]]:
    """Select one node of each pair that is closer than chance explains.

    Return these nodes in ascending order of the ratio of first to k-th neighbor distance, and that ratio for
    all nodes. In m dimensions, the ratio is below r with a probability of about (k - 1) r^m.
    """
    valid_mask = distances[:, 2] > 0
    ratios = distances[:, 0] / np.where(valid_mask, distances[:, -1], np.inf)
    if not valid_mask.any():
        return np.empty(0, np.intp), ratios
    # Half of the rows within a radius lie within 2^(-1/m) times that radius, which gives an estimate of 1/m.
    # Some regions have a lower intrinsic dimension than the median row's, so the estimate of m is halved.
    inverse_dimension = 2 * np.median(np.log2(distances[valid_mask, -1] / distances[valid_mask, 2]))
    chance_ratio = (_EXPECTED_FALSE_POSITIVES / (_K - 1) / len(ratios)) ** inverse_dimension
    close_mask = valid_mask & (ratios < min(_MAX_DISTANCE_RATIO, chance_ratio))
    all_nodes = np.arange(len(ratios))
    # A pair of mutual nearest neighbors is reported only at its later node.
    redundant_mask = (
        close_mask[nearest_nodes] & (nearest_nodes[nearest_nodes] == all_nodes) & (nearest_nodes > all_nodes)
    )
    nodes = np.flatnonzero(close_mask & ~redundant_mask)
    return nodes[np.argsort(ratios[nodes], kind="stable")], ratios
