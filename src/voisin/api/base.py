"""The base class of all estimators, which encodes queries as the training rows were encoded."""

from collections.abc import Iterator

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from voisin.api.layout import FrameLayout
from voisin.api.types import FrameLike, NominalColumns
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows


class EncodingEstimator(BaseEstimator):
    """An estimator whose `fit` learns an `Encoder` and records the layout of the training columns."""

    nominal: NominalColumns
    _layout: FrameLayout

    def _get_nominal_columns(self) -> NominalColumns:
        """Return `nominal`, after replacing an iterator by a list so that it can be read again."""
        if isinstance(self.nominal, Iterator):
            self.nominal = list(self.nominal)
        return self.nominal

    def _get_encoder(self) -> Encoder:
        """Return the fitted encoder, or raise `NotFittedError`."""
        raise NotImplementedError

    def _check_is_fitted(self, attribute: str) -> None:
        # Faster than scikit-learn's `check_is_fitted`, which builds the estimator's tags on every call.
        if not hasattr(self, attribute):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _encode_rows(self, X: FrameLike, jobs: int = 1) -> EncodedRows:
        return encode_rows(self._get_encoder(), self._layout, type(self).__name__, X, jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


def encode_rows(
    encoder: Encoder, layout: FrameLayout, estimator_name: str, X: FrameLike, jobs: int = 1
) -> EncodedRows:
    """Encode `X`, with notices about unseen levels and out-of-range values."""
    sample_check = encoder.create_sample_check()
    queries = encoder.transform(
        layout.read_queries(X, encoder, estimator_name, jobs), sample_check, jobs=jobs
    )
    sample_check.emit_notices()
    return queries
