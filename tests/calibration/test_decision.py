import numpy as np
import pytest

from tests.assertions import raises_input_error
from voisin.calibration.decision import DecisionRule
from voisin.prediction.protocols import Prediction

LABELS = ("a", "b", "rare")
PROBABILITIES = np.array([[0.2 * 3, 0.4, 0], [0.5, 0.3, 0.2], [0.1, 0.3, 0.6], [0.55, 0.45, 0]])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (DecisionRule(), [0, 0, 2, 0]),
        (DecisionRule(min_confidence=0.6), [0, -1, 2, -1]),
        (DecisionRule(positive="rare", threshold=0.2), [0, 2, 2, 0]),
        (DecisionRule(positive="rare", threshold=0.9), [0, 0, 1, 0]),
        (DecisionRule(0.6, "rare", 0.2), [0, 2, 2, -1]),
    ],
)
def test_apply_respects_threshold_and_min_confidence(rule, expected):
    prediction = Prediction(PROBABILITIES.argmax(axis=1), PROBABILITIES)
    assert rule.apply(prediction, LABELS).tolist() == expected


@pytest.mark.parametrize(
    ("params", "code", "fields"),
    [
        ({"positive": "a"}, "incomplete_threshold_rule", {}),
        ({"min_confidence": 60}, "invalid_probability", {"parameter": "min_confidence", "value": 60}),
        ({"positive": "c", "threshold": 0.5}, "unknown_positive_class", {"positive": "c", "labels": LABELS}),
    ],
)
def test_decision_rule_rejects_invalid_parameters(params, code, fields):
    with raises_input_error(code, **fields):
        DecisionRule(**params).validate(LABELS)
