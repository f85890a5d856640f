import pytest

from voisin import read_table
from voisin.base.threads import Threads
from voisin.distributed.executor import ClusterExecutor
from voisin.workflows.study.protocol import run_protocol
from voisin.workflows.study.settings import StudySettings


def count_executed_tasks(client):
    counts_by_worker = client.run(lambda dask_worker: dask_worker.state.executed_count)
    return sum(counts_by_worker.values())


@pytest.mark.parametrize("selection_rule", ["protocol", "error"])
def test_study_on_cluster_matches_local_run(cluster, selection_rule):
    table = read_table("examples/penguins.tab")
    settings = StudySettings(algorithm="gmlvq", subsets=2, patterns=2, epochs=15, select=selection_rule)
    initial_task_count = count_executed_tasks(cluster.client)
    actual = run_protocol(table, None, settings, ClusterExecutor(cluster.client))
    expected = run_protocol(table, None, settings, Threads(1))
    assert actual.json_values == expected.json_values
    assert count_executed_tasks(cluster.client) > initial_task_count
