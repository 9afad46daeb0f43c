"""Dask's dashboard during a run."""

from http import HTTPStatus
from urllib.request import ProxyHandler, build_opener

from distributed import SchedulerPlugin
from distributed.dashboard.components.scheduler import TaskGroupGraph

from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.pipeline.driver import run_pipeline
from tests.clusters import start_loopback_cluster

PATCH_STEPS = {
    *("create-cube", "ingest", "finish-cube", "detect", "merge-candidates", "measure"),
    *("sample", "fit-conditions", "footprint", "store-galaxies", "infer", "store-predictions"),
}


class GroupLayoutRecorder(SchedulerPlugin):
    """Lays out the Groups page after each submission, and records the names that it displays."""

    def __init__(self, scheduler):
        self.page = TaskGroupGraph(scheduler)
        self.displayed_names, self.errors = set(), []

    def update_graph(self, scheduler, **submission):
        try:
            self.page.update_layout()
        except KeyError as error:  # the scheduler would only log it
            self.errors.append(error)
        self.displayed_names |= {group.prefix.name for group in scheduler.task_groups.values()}


class GroupsPageReader(Observer):
    """Requests the Groups page once, when the first shards have been ingested."""

    def __init__(self, url):
        self.url, self.status = url, None

    def advance(self, stage, amount):
        if stage == "ingest" and self.status is None:
            with build_opener(ProxyHandler({})).open(self.url, timeout=60) as response:
                self.status = response.status


def test_groups_page_shows_the_steps_of_a_run_with_two_models(simulated, bundles, tmp_path):
    with start_loopback_cluster(1, scheduler_kwargs={"dashboard": True}) as cluster:
        cluster.scheduler.add_plugin(recorder := GroupLayoutRecorder(cluster.scheduler))
        reader = GroupsPageReader(cluster.dashboard_link.replace("/status", "/groups"))
        settings = Settings(
            zero_points=str(simulated / "zero_points.csv"),
            model=[str(bundles.classifier), str(bundles.encoder)],
            tile_size=256,
            scheduler=cluster.scheduler_address,
        )
        assert not run_pipeline([simulated], tmp_path / "out", settings, reader).faults
    assert reader.status == HTTPStatus.OK and not recorder.errors
    assert recorder.displayed_names >= PATCH_STEPS
