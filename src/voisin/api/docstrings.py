"""The numpydoc entries that several public docstrings share."""

import re
from inspect import cleandoc
from textwrap import indent
from typing import TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"^( *)\$(\w+)$", re.MULTILINE)

_ENTRIES = {
    "X_training": """
        X : frame, array-like or sparse matrix of shape (n_samples, n_features), Table or path
            The training rows. A `Table` from `read_table`, or a path, includes its own target. A list of
            dicts is read as a frame, in which an absent key is a missing value.
        y : array-like of shape (n_samples,), default=None
            The targets, if `X` is a frame or an array. Rows with a missing target are dropped.
    """,
    "X_queries": """
        X : frame, array-like or sparse matrix of shape (n_queries, n_features), or Table
            The query rows. Columns are matched by name if both `X` and the training rows have names. A
            list of dicts is read as a frame, and a dict as one row.
    """,
    "X_scored": """
        X : frame, array-like or sparse matrix of shape (n_queries, n_features), or Table
            The test rows.
        y : array-like of shape (n_queries,)
            Their true targets. Rows with a missing target are not scored.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each row in the score.
    """,
    "X_or_training_rows": """
        X : frame, array-like or sparse matrix of shape (n_queries, n_features), or Table, default=None
            The query rows. If None, each training row is a query, and is not its own neighbor.
    """,
    "graph_mode": """
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the stored values are ones or distances.
    """,
    "knn_vote": """
        n_neighbors : int or "auto", default=None
            The number of neighbors, k. "auto" selects it by leave-one-out. None is 32 for kriging, and
            otherwise 5 unless `tune` is set.
        metric : {"manhattan", "euclidean", "cosine", "chebyshev", "learned"}, default=None
            The distance. None is "manhattan", unless `tune` is set. The aliases "l1", "cityblock" and "l2"
            are accepted. "learned" fits a warp per column and a linear map, and requires kriging.
        weights : {"uniform", "distance", "softmax", "kriging"}, default=None
            The weight of a neighbor's vote: constant, the inverse of its distance, exponentially decreasing,
            or from non-negative kriging with a fitted covariance. None is "uniform", unless `tune` is set.
        bandwidth : float, default=None
            For `weights="softmax"`, the increase in the sum of the columns' differences over which a vote
            decreases by a factor of e. None is 1, unless `tune` is set.
        reduce_hubs : bool, default=None
            For `weights="softmax"`, whether to down-weight hubs: training rows that are near many others.
            None is False, unless `tune` is set.
    """,
    "knn_tuning": """
        tune : bool, default=False
            Whether to select each of the parameters above that is None. The result is kriging with a learned
            metric, or learned feature weights if another vote, another metric or `adjust=False` is set.
        adjust : bool or "auto", default=None
            Whether to correct the vote with an additive model, which has a shape function per column, and to
            calibrate the probabilities. "auto" keeps the shape functions only if they improve held-out
            predictions. None is "auto" if `tune` is set, and otherwise False.
        keep : int, default=None
            The number of columns to select, by their univariate association with the target. None keeps all.
        copies : {"auto", "together", "apart"}, default="auto"
            Whether tuning holds out duplicate rows together. "auto" does so unless chance explains them.
            Runs of near-duplicate consecutive rows are held out together too, unless this is "apart".
        random_state : int, RandomState or Generator, default=0
            The seed of the samples that tuning draws from large tables.
    """,
    "knn_attributes": """
        n_neighbors_ : int
            The value of k in use, which tuning may have selected.
        feature_weights_ : dict
            The weight of each compared column, by name.
        best_params_ : dict
            Parameters that reproduce this model without tuning, as in `clone(model).set_params(**params)`.
            An adjustment, a kriging covariance and a learned metric are fitted again.
        n_samples_fit_ : int
            The number of rows that `fit` received, including any that it dropped.
    """,
    "feature_weights": """
        feature_weights : mapping or array-like of shape (n_features,), default=None
            The weight of each column in the distance, by name or by position. Omitted columns have weight 1.
    """,
    "column_types": """
        nominal : array-like of str, int or bool, default=None
            The numeric columns that hold category codes, as names, indices or a mask. Text, categorical and
            boolean columns are always nominal.
        ordinal : mapping, default=None
            Maps each ordinal column to its levels, in ascending order. A level is compared by its rank.
            Ordered categorical columns are ordinal without this.
    """,
    "scale": """
        scale : bool or {"robust", "range"}, default=True
            What numeric columns are divided by. True is the standard deviation, "robust" the standard
            deviation of the winsorized values, and "range" the range. False leaves them unscaled.
    """,
    "n_jobs": """
        n_jobs : int, default=None
            The number of threads, which never affects a result. None is every available core.
    """,
    "jobs": """
        jobs : int, default=None
            The number of threads, which never affects a result. None is every available core.
    """,
    "decision": """
        positive : class label, default=None
            The class that `threshold` and `cost` apply to.
        threshold : float or "auto", default=None
            The probability at or above which `positive` is predicted. "auto" selects it on held-out rows, to
            maximize the balanced accuracy or to minimize `cost`.
        cost : mapping, default=None
            The costs of a false negative and a false positive, as in `{"fn": 5, "fp": 1}`. It implies
            `threshold="auto"`.
        min_confidence : float, default=None
            The probability below which `predict` abstains, and returns None for the row.
    """,
    "classifier_attributes": """
        classes_ : ndarray of shape (n_classes,)
            The class labels, sorted.
        threshold_ : float or None
            The decision threshold in use, which "auto" may have selected.
    """,
    "feature_attributes": """
        n_features_in_ : int
            The number of columns that `fit` received.
        feature_names_in_ : ndarray of shape (n_features,)
            Their names. It is defined only if they are all strings.
    """,
    "groups": """
        groups : array-like of shape (n_samples,), default=None
            A group label per row. The rows of a group stay on one side of every split.
    """,
    "copies": """
        copies : {"auto", "together", "apart"}, default="auto"
            Whether duplicate rows stay on one side of every split. "auto" keeps them together unless chance
            explains them. Runs of near-duplicate consecutive rows stay together too, unless this is "apart".
    """,
    "held_out_rows": """
        test : path, Table or tuple (X, y), default=None
            The rows to test on, instead of folds.
        time : array-like of shape (n_samples,), default=None
            A date or a number per row. The latest 20% of the rows are tested, or with `folds`, rolling folds.
    """,
    "training_weights": """
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in training. In the metrics, every row counts once.
    """,
    "seed": """
        seed : int, default=0
            The seed of the random splits and samples.
    """,
    "read_options": """
        **options
            The options of the commands, under the same names: `target`, `ignore`, `nominal`, `numeric`,
            `ordinal`, `group`, `group_prefix`, `time`, `missing`, `encoding`, `separator`, `decimal`,
            `date_order`, `no_header`, `header_line`, `sheet` and `jobs`.
    """,
}


def fill_docstring(documented: Documented) -> Documented:
    """Replace each line `$name` in the docstring of a class or function with the shared entries `name`."""
    if documented.__doc__:
        documented.__doc__ = _PLACEHOLDER.sub(
            lambda match: indent(cleandoc(_ENTRIES[match[2]]), match[1]), documented.__doc__
        )
    return documented
