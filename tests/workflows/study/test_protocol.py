import pickle

import pytest

from voisin import read_table
from voisin.base.threads import Threads
from voisin.workflows.study.protocol import run_protocol
from voisin.workflows.study.settings import StudySettings


def pickle_round_trip(value):
    """Pickle and unpickle `value`. The items of a tuple are serialized separately, as on a cluster."""
    return tuple(map(pickle_round_trip, value)) if type(value) is tuple else pickle.loads(pickle.dumps(value))


class PicklingExecutor:
    def map(self, task, items):
        return (pickle_round_trip(pickle_round_trip(task)(item)) for item in items)


@pytest.mark.parametrize("select", ["protocol", "error"])
def test_study_is_unchanged_by_pickling_tasks_and_results(select):
    table = read_table("examples/penguins.tab")
    settings = StudySettings(algorithm="gmlvq", subsets=2, patterns=2, epochs=15, select=select)
    assert (
        run_protocol(table, None, settings, PicklingExecutor()).json_values
        == run_protocol(table, None, settings, Threads(1)).json_values
    )
