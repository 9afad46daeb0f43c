"""Task graphs on clusters that start empty, and whose workers join and leave."""

import math
import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import pytest
from distributed import Worker, get_worker

from splusdist.core.errors import ClusterUnavailableError, StorageUnavailableError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime import worker_pool
from splusdist.dask_runtime.executor import Executor
from splusdist.dask_runtime.start import start_workers
from splusdist.storage import retry
from splusdist.storage.directory import Directory
from splusdist.storage.lock import acquire_write_lock
from tests.clusters import start_loopback_cluster, wait_until


class NoteRecorder(Observer, list):
    def note(self, text):
        self.append(text)

    def contains_text(self, fragment):
        return any(fragment in note for note in self)


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    timeouts = {"POLL_SECONDS": 0.1, "GRACE_SECONDS": 1, "FIRST_NOTE_SECONDS": 0.2}
    for name, seconds in timeouts.items():
        monkeypatch.setattr(worker_pool, name, seconds)


@pytest.fixture
def cluster():
    with start_loopback_cluster(0) as cluster:
        yield cluster


@pytest.fixture
def add_worker(cluster):
    """A function that adds a worker, and returns the function that stops it."""
    workers = []

    async def start_worker(thread_count, resources):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
        address = cluster.scheduler_address
        return await Worker(address, nthreads=thread_count, resources=resources, **options)

    def add_worker(thread_count=1, **resources):
        workers.append(worker := cluster.sync(start_worker, thread_count, resources))
        return lambda: cluster.sync(worker.close, executor_wait=False)

    yield add_worker
    for worker in workers:
        cluster.sync(worker.close, executor_wait=False)


@pytest.fixture
def notes():
    return NoteRecorder()


@pytest.fixture
def connect_pool(cluster, notes):
    address = cluster.scheduler_address
    return lambda **settings: start_workers(Settings(scheduler=address, **settings), notes)


@pytest.fixture
def run_in_background():
    threads = ThreadPoolExecutor(1)
    yield threads.submit
    threads.shutdown(wait=False)


def describe_worker(device):
    return device, "".join(get_worker().state.total_resources)


def run_probe(pool, runs_model=False):
    """Return the device that a task is told to use, and the resources of its worker."""

    def build_graph(graph):
        return graph.add_task("probe", partial(describe_worker, pool.device), runs_model=runs_model)

    ((_, result),) = Executor(pool).run_graphs([build_graph])
    return result


def refresh_until(pool, condition):
    wait_until(lambda: pool.refresh_workers() or condition())


def test_graphs_have_real_dependencies_and_bounded_concurrency(connect_pool, add_worker, cluster):
    add_worker(2)
    gate, started, completed = threading.Event(), [], []

    def build_graph(value, graph):
        started.append(value)
        assert len(started) - len(completed) <= 2
        terms = [graph.add_task("term", partial(operator.mul, value, n)) for n in (1, 2)]
        total = graph.add_task("total", sum, terms)
        if not gate.is_set():
            gate.set()
            task = wait_until(lambda: cluster.scheduler.tasks.get(total.key))
            assert task.prefix.name == "total"
            assert {dependency.key for dependency in task.dependencies} == {t.key for t in terms}
        return total

    with connect_pool() as pool:
        builders = [partial(build_graph, value) for value in range(6)]
        completed.extend(Executor(pool).run_graphs(builders, lambda: 2))
    assert dict(completed) == {value: 3 * value for value in range(6)}


def test_empty_cluster_gets_its_tasks_and_reports_the_wait(
    connect_pool, add_worker, notes, run_in_background, cluster
):
    with connect_pool() as pool:
        future = run_in_background(run_probe, pool)
        wait_until(lambda: notes.contains_text("Waiting for a worker"))
        assert cluster.scheduler.adaptive_target() >= 1
        add_worker()
        assert future.result(120) == ("cpu", "")


def test_thread_count_follows_the_usable_workers(connect_pool, add_worker):
    with connect_pool() as pool:
        stop_worker = add_worker(3)
        refresh_until(pool, lambda: pool.thread_count == 3)
        add_worker(4, CPU=2), add_worker(GPU=1)
        refresh_until(pool, lambda: (pool.thread_count, pool.gpu_count) == (2, 1))
        stop_worker()
        refresh_until(pool, lambda: len(pool.workers) == 2)
        assert pool.thread_count == 2


def test_inference_moves_to_a_late_gpu_and_back_when_it_leaves(connect_pool, add_worker, notes):
    add_worker(CPU=1)
    with connect_pool() as pool:
        assert run_probe(pool, runs_model=True) == ("cpu", "CPU")
        stop_gpu_worker = add_worker(GPU=1)
        refresh_until(pool, lambda: pool.gpu_count)
        assert run_probe(pool, runs_model=True) == ("cuda:0", "GPU")
        assert {run_probe(pool)[1] for _ in range(5)} == {"CPU"}

        stop_gpu_worker()
        assert pool.device == "cuda:0"
        assert run_probe(pool, runs_model=True) == ("cpu", "CPU")
        assert notes.contains_text("The GPU workers have left")


def test_gpu_worker_takes_over_from_cpu_workers_that_left(connect_pool, add_worker):
    stop_cpu_worker = add_worker(CPU=1)
    add_worker(GPU=1)
    with connect_pool() as pool:
        stop_cpu_worker()
        assert list(Executor(pool).starmap(operator.add, [(1, 2), (3, 4)])) == [3, 7]


def test_run_that_requires_a_gpu_waits_for_it(connect_pool, add_worker, notes, run_in_background):
    with connect_pool(device="cuda") as pool:
        add_worker(CPU=1)
        future = run_in_background(run_probe, pool, runs_model=True)
        wait_until(lambda: notes.contains_text("Waiting for a GPU worker"))
        add_worker(GPU=1)
        assert future.result(120) == ("cuda:0", "GPU")


def test_waiting_for_a_worker_times_out_and_leaves_no_task(connect_pool, cluster):
    with connect_pool(worker_wait=0.005) as pool:
        with pytest.raises(ClusterUnavailableError, match=r"no worker for 0\.005 minutes"):
            run_probe(pool)
        wait_until(lambda: not cluster.scheduler.tasks, 30)


def test_lost_scheduler_is_reported(connect_pool, notes, run_in_background, cluster):
    with connect_pool() as pool:
        future = run_in_background(run_probe, pool)
        wait_until(lambda: notes.contains_text("Waiting"))
        cluster.sync(cluster.scheduler.close)
        with pytest.raises(ClusterUnavailableError, match="the scheduler has gone"):
            future.result(120)
    with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        cluster.close()  # it would try to reach its scheduler for 30 s


def test_late_worker_with_other_code_runs_no_task(connect_pool, add_worker, monkeypatch):
    with connect_pool() as pool:
        monkeypatch.setattr(pool, "poll", lambda _: False)  # so the client never checks it
        monkeypatch.setattr(worker_pool, "get_fingerprint", lambda: "0.0.1 (source 0)")
        add_worker()
        with pytest.raises(ClusterUnavailableError, match=r"a worker has splusdist 0\.0\.1"):
            list(Executor(pool).starmap(lambda: 1 / 0, [()]))


def test_task_error_is_not_attributed_to_the_cluster(connect_pool, add_worker):
    add_worker()
    with connect_pool() as pool:
        with pytest.raises(ZeroDivisionError):
            list(Executor(pool).starmap(operator.truediv, [(1, 0)]))
        assert run_probe(pool) == ("cpu", "")


def fail_until(end_time):
    if time.time() < end_time:
        raise StorageUnavailableError("injected outage")
    return "stored"


@pytest.mark.parametrize(("timeout_minutes", "succeeds"), [(1, True), (0, False)])
def test_graph_is_repeated_until_the_storage_timeout(
    connect_pool, add_worker, notes, tmp_path, timeout_minutes, succeeds
):
    add_worker()
    policy = retry.RetryPolicy(str(tmp_path), timeout_minutes, notes)
    with connect_pool() as pool, acquire_write_lock(Directory(str(tmp_path))):
        task = partial(fail_until, time.time() + (1 if succeeds else 600))
        builders = [lambda graph: graph.add_task("store", task)]
        ((_, outcome),) = Executor(pool, policy).run_graphs(builders)
    assert outcome == "stored" if succeeds else isinstance(outcome, StorageUnavailableError)
    assert not notes.contains_text("although another could")


def test_success_of_other_tasks_does_not_postpone_the_storage_timeout(
    connect_pool, add_worker, notes, tmp_path
):
    def build_graph(graph):
        attempts.append(graph)
        assert len(attempts) < 10
        skipped = graph.add_task("complete-stage", int)
        return graph.add_task("store", lambda _: fail_until(math.inf), skipped)

    add_worker(), add_worker()
    attempts, policy = [], retry.RetryPolicy(str(tmp_path), 0, notes)
    with connect_pool() as pool, acquire_write_lock(Directory(str(tmp_path))):
        ((_, outcome),) = Executor(pool, policy).run_graphs([build_graph])
    assert isinstance(outcome, StorageUnavailableError) and len(attempts) == 2
    assert not notes.contains_text("although another could")


def test_finished_gpu_task_is_rerouted_if_its_result_is_lost(connect_pool, add_worker):
    def build_graph(graph):
        on_success = stop_gpu_worker if pool.device != "cpu" else None
        task = partial(describe_worker, pool.device)
        probe = graph.add_task("probe", task, runs_model=True, on_success=on_success)
        delay = graph.add_task("delay", partial(time.sleep, 2))
        return graph.add_task("store", lambda result, _: result, probe, delay)

    add_worker(CPU=1)
    stop_gpu_worker = add_worker(GPU=1)
    with connect_pool() as pool:
        assert list(Executor(pool).run_graphs([build_graph])) == [(0, ("cpu", "CPU"))]
