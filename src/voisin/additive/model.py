"""A fitted additive model: g(x) = intercept + Σ terms."""

from dataclasses import dataclass

import numpy as np

from voisin.additive.design import Axis, DesignMatrix, SparseRows
from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import State
from voisin.base.threads import Threads, make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Array3D, Matrix, OutArray3D, Vector
from voisin.jit.compiler import kernel
from voisin.tables.levels import MISSING
from voisin.tables.schema import Column

_ENTRIES_PER_BATCH = 1 << 18


def count_outputs(class_count: int) -> int:
    """Return the number of outputs: one per class, but 1 for two classes or regression (`class_count` 0)."""
    return class_count if class_count > 2 else 1


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """A sum of lookup tables and an intercept.

    An output is a regression prediction, the log-odds of the second of two classes, or the score of one of
    three or more classes.
    """

    design: DesignMatrix
    values: Matrix[np.float64]
    """The concatenated tables of the terms, one column per output. A term has mean 0 on the training rows."""
    intercept: Vector[np.float64]

    @classmethod
    def from_intercept(cls, intercept: Vector[np.float64]) -> "AdditiveModel":
        """Create a constant model, which has no terms."""
        return cls(DesignMatrix((), ()), np.empty((0, len(intercept))), intercept)

    def scale_terms(self, factor: float, intercept: Vector[np.float64]) -> "AdditiveModel":
        """Return a model with `intercept`, and the terms multiplied by `factor` or dropped if that is 0."""
        if not factor:
            return self.from_intercept(intercept)
        return AdditiveModel(self.design, self.values * factor, intercept)

    def sum_terms(self, encoded_rows: EncodedRows, jobs: int = 1) -> Matrix[np.float64]:
        """Return the sum of the terms for each row and output, without the intercept."""
        return self._sum_segments(encoded_rows, self.design.entry_offsets[[0, -1]], jobs)[:, 0]

    def compute_effects(self, encoded_rows: EncodedRows, jobs: int = 1) -> Array3D[np.float64]:
        """Evaluate each term separately. The result has the shape (rows, terms, outputs)."""
        return self._sum_segments(encoded_rows, self.design.entry_offsets, jobs)

    def get_term_columns(self, encoder: Encoder) -> list[tuple[Column, ...]]:
        """Return the one or two schema columns of each term."""
        schema = encoder.schema
        columns = [
            schema.nominal[axis.column] if axis.is_nominal else schema.numeric[axis.column]
            for axis in self.design.axes
        ]
        return [tuple(columns[index] for index in term) for term in self.design.terms]

    def _sum_segments(
        self, encoded_rows: EncodedRows, bounds: Vector[np.int64], jobs: int
    ) -> Array3D[np.float64]:
        """Evaluate each row's design entries between consecutive `bounds`, in batches on `jobs` threads."""
        sums = np.zeros((len(encoded_rows), len(bounds) - 1, len(self.intercept)))

        def evaluate_batch(batch: slice) -> None:
            matrix = self.design.build_sparse_rows(encoded_rows.take(batch))
            _sum_entries(matrix, self.values, bounds, sums[batch])

        if self.design.terms:
            batch_size = 1 + _ENTRIES_PER_BATCH // int(bounds[-1])
            Threads(jobs).run(evaluate_batch, make_slices(len(encoded_rows), batch_size))
        return sums

    def to_state(self) -> State:
        """Return the stored form of the model. Its keys are part of the model file format."""
        axes = self.design.axes
        return {
            "axes": [[axis.column, axis.is_nominal, len(axis.knots)] for axis in axes],
            "knots": np.concatenate([np.empty(0), *(axis.knots for axis in axes)]),
            "terms": self.design.terms,
            "values": self.values,
            "intercept": self.intercept,
        }

    @classmethod
    def from_state(cls, state: State, encoder: Encoder, output_count: int) -> "AdditiveModel":
        """Validate `state` against `encoder` and `output_count`, and restore the model from it."""
        remaining_knots = validate_array(state["knots"], np.float64, (None,))
        axes = []
        for column_index, is_nominal, knot_count in state["axes"]:
            knots = remaining_knots[:knot_count]
            remaining_knots = remaining_knots[knot_count:]
            column_count = len(encoder.levels if is_nominal else encoder.scales)
            require(
                column_index in range(column_count) and 0 < knot_count == len(knots),
                "a column index or knot count in 'axes' is out of range",
            )
            require((np.diff(knots) > 0).all(), "the knots of an axis are not strictly increasing")
            if is_nominal:
                level_count = len(encoder.levels[column_index].names)
                validate_array(knots, np.float64, (knot_count,), min_value=MISSING, upper_bound=level_count)
            axes.append(Axis(column=int(column_index), is_nominal=bool(is_nominal), knots=knots))
        terms = [tuple(map(int, term)) for term in state["terms"]]
        require(
            all(len(term) in (1, 2) and 0 <= min(term) <= max(term) < len(axes) for term in terms),
            "an entry of 'terms' is not one or two valid axis indices",
        )
        design = DesignMatrix(axes, terms)
        return cls(
            design=design,
            values=validate_array(state["values"], np.float64, (int(design.term_offsets[-1]), output_count)),
            intercept=validate_array(state["intercept"], np.float64, (output_count,)),
        )


@kernel
def _sum_entries(
    matrix: SparseRows, values: Matrix[np.float64], bounds: Vector[np.int64], sums: OutArray3D[np.float64]
) -> None:
    """Write Σ weight × `values[column]` to `sums[i, s]`, over entries `bounds[s]:bounds[s + 1]` of row i."""
    for i in range(len(sums)):
        for segment in range(len(bounds) - 1):
            for output in range(values.shape[1]):
                total = 0.0
                start = matrix.row_offsets[i] + bounds[segment]
                stop = matrix.row_offsets[i] + bounds[segment + 1]
                for entry in range(start, stop):
                    index = np.uint64(entry)
                    total += matrix.weights[index] * values[np.uint32(matrix.columns[index]), output]
                sums[i, segment, output] = total
