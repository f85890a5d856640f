import numpy as np
import pandas as pd
import pytest
from scipy import stats

from voisin.encoding.encoder import Encoder
from voisin.io.reading.training import read_training_table
from voisin.knn.association import compute_association_scores
from voisin.model_selection.sampler import Sampler
from voisin.tables.options import ReadOptions


def compute_scores_by_column(X, y, directory):
    table_path = directory / "t.csv"
    X.assign(y=y).to_csv(table_path, index=False)
    table = read_training_table(table_path, ReadOptions(target="y"))
    encoder = Encoder.fit(table)
    sampler = Sampler(table, encoder, encoder.transform(table), 0)
    scores = compute_association_scores(sampler, np.arange(len(table)))
    return dict(zip(sampler.column_names, scores, strict=True))


def convert_chi2_to_z_score(statistic, dof):
    return np.sqrt(statistic - dof - dof * np.log(statistic / dof))


def test_association_scores_match_scipy_statistics(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    shifted_values = (rng.normal(size=300) + 0.6 * y).round(1)
    levels = np.array(list("abcde"))[y + rng.integers(3, size=300)]
    X = pd.DataFrame({"shifted": shifted_values, "levels": levels})
    scores = compute_scores_by_column(X, y, tmp_path)
    chi2_result = stats.chi2_contingency(pd.crosstab(levels, y))
    kruskal_result = stats.kruskal(*(shifted_values[y == label] for label in range(3)))
    assert scores["levels"] == pytest.approx(convert_chi2_to_z_score(chi2_result.statistic, chi2_result.dof))
    assert scores["shifted"] == pytest.approx(convert_chi2_to_z_score(kruskal_result.statistic, 2))


def test_association_score_detects_rare_class_specific_values_in_both_tails(tmp_path):
    y = np.arange(400) % 2
    values = np.select([np.arange(400) % 40 == 1, np.arange(400) % 40 == 3], [1.5, -1.5], 0)
    scores = compute_scores_by_column(pd.DataFrame({"marker": values}), y, tmp_path)
    chi2_result = stats.chi2_contingency(pd.crosstab(values, y))
    assert scores["marker"] == pytest.approx(convert_chi2_to_z_score(chi2_result.statistic, 2))
