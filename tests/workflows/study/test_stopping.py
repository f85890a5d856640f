"""Each clause of the stopping rule. The error curves start at epoch 11, after the warm-up."""

import pytest

from voisin.workflows.study.stopping import find_stop_epoch


def find_stop_after_warmup(validation_errors, training_errors, warmup_errors=(9, 5)):
    """Prepend 10 epochs with the validation and training error in `warmup_errors`, and apply the rule."""
    validation_error, training_error = warmup_errors
    return find_stop_epoch(
        [validation_error] * 10 + validation_errors, [training_error] * 10 + training_errors
    )


def test_lowest_validation_error_is_selected():
    assert find_stop_after_warmup([8, 6, 7], [3, 5, 1]) == 12


def test_first_candidate_is_epoch_after_warmup():
    assert find_stop_after_warmup([7, 8, 9], [5, 5, 5], warmup_errors=(1, 0)) == 11


@pytest.mark.parametrize("epochs", [1, 4, 10])
def test_last_epoch_is_selected_if_training_ends_during_warmup(epochs):
    assert find_stop_epoch(range(epochs), [0] * epochs) == epochs


def test_validation_error_tie_is_broken_by_training_error():
    assert find_stop_after_warmup([6, 6, 6, 7], [5, 3, 4, 1]) == 12


def test_tie_in_both_errors_selects_earliest_epoch():
    assert find_stop_after_warmup([7, 6, 6], [3, 3, 3]) == 12


def test_epochs_before_last_crossing_are_excluded():
    assert find_stop_after_warmup([3, 1, 8, 7, 9], [2, 4, 5, 5, 5]) == 14


def test_crossing_epoch_is_candidate():
    assert find_stop_after_warmup([1, 6, 7], [4, 5, 5]) == 12


def test_equal_errors_without_sign_change_are_not_crossing():
    assert find_stop_after_warmup([3, 5, 7], [2, 5, 5]) == 11


def test_crossing_through_equal_errors_occurs_at_sign_change():
    assert find_stop_after_warmup([1, 2, 6, 7], [4, 2, 5, 5]) == 13


def test_warmup_epochs_are_excluded_despite_crossing():
    assert find_stop_epoch([1, 6] + [7] * 8 + [9, 8], [5] * 12) == 12


def test_training_error_decides_if_validation_error_is_lower():
    assert find_stop_after_warmup([1, 4, 3, 2], [7, 5, 5, 6]) == 12


def test_equal_errors_are_excluded_if_some_validation_error_is_lower():
    assert find_stop_after_warmup([4, 2, 2], [6, 2, 2]) == 11


def test_validation_error_decides_if_it_is_lower_only_during_warmup():
    assert find_stop_after_warmup([5, 3, 4], [5, 3, 4], warmup_errors=(1, 2)) == 12


def test_identical_curves_select_earliest_minimum():
    assert find_stop_after_warmup([5, 4, 4], [5, 4, 4], warmup_errors=(2, 2)) == 12
