import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from in_process import working_in
from ray_cluster import LoopbackCluster
from support import compile_everything

import covey
from covey.backends.inline import InlineBackend
from covey.evaluation import examining
from covey.rl.sampling import layout
from covey.trials import preview

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# With torch and Ray loaded, a full collection is slow, and the default of 700 asks for many.
gc.set_threshold(10_000)

# No client may reach past this machine, whatever a test gets wrong.
os.environ.update(
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    WANDB_MODE="offline",
    WANDB_BASE_URL="http://127.0.0.1:9",
    WANDB_ERROR_REPORTING="false",
)


@pytest.fixture(scope="session", autouse=True)
def compiled():
    compile_everything()


@pytest.fixture(autouse=True)
def fresh_process_state(tmp_path):
    with working_in(tmp_path):
        yield


@pytest.fixture(scope="session")
def started_pythons(compiled):
    """The command lines of the Python processes that were started since the last test ended."""
    started, start = [], subprocess.Popen.__init__

    def start_and_note(self, args, *others, **options):
        if isinstance(args, list | tuple) and sys.executable in map(str, args):
            started.append(" ".join(map(str, args)))
        start(self, args, *others, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", start_and_note)
        yield started


@pytest.fixture(autouse=True)
def only_system_tests_start_python(request, started_pythons, monkeypatch):
    is_system = request.node.get_closest_marker("system")
    if not is_system:
        # covey starts these by itself: samplers if it times the env as slow, and a process to preview an env.
        monkeypatch.setattr(layout, "worthwhile_processes", lambda *arguments: 1)
        monkeypatch.setattr(layout, "processes_beside_learner", lambda *arguments: 0)
        monkeypatch.setattr(preview, "new_backend", InlineBackend)
        monkeypatch.setattr(examining, "new_backend", InlineBackend)
    yield
    started = started_pythons.copy()
    started_pythons.clear()
    if started and not is_system:
        pytest.fail(
            f"This test started Python: {started[-1][:200]}\n"
            "If processes are its subject, mark it @pytest.mark.system. If not, use the local_mode fixture, and "
            "`invoke` and `execute` of in_process.py.",
            pytrace=False,
        )


@pytest.fixture
def local_mode():
    """For tests that are not about processes: it spares them starting any."""
    covey.init(num_cpus=2, num_gpus=0, local_mode=True)


@pytest.fixture
def no_report(monkeypatch):
    """For `covey.auto`, where drawing it would take longer than the run."""
    monkeypatch.setattr("covey.autotune.judging.write_report", lambda stored: stored.folder)


@pytest.fixture(scope="session")
def shared_clusters():
    yield (clusters := [])
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def three_nodes(shared_clusters):
    """Of one CPU each. The second claims a licence, and the third two GPUs."""
    if not shared_clusters:
        shared_clusters.append(LoopbackCluster({}, {"resources": {"licence": 1}}, {"num_gpus": 2}))
    return shared_clusters[0]


@pytest.fixture(autouse=True)
def no_idle_cluster(request, shared_clusters):
    """An idle cluster takes a tenth of a core, so it ends after the last test that needs it."""
    if shared_clusters and not request.node.get_closest_marker("xdist_group"):
        shared_clusters.pop().close()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow repeats")


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent == Path(__file__).with_name("system") or item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.system)
    if not config.getoption("--all"):
        slow = [item for item in items if item.get_closest_marker("thorough")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
    # The cluster's tests run in one process, one after another, so they start first.
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
