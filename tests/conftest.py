import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import settings
from in_process import working_in
from ray_cluster import LoopbackCluster
from support import compile_everything

import covey

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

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
def only_system_tests_start_python(request, started_pythons):
    yield
    started = started_pythons.copy()
    started_pythons.clear()
    if started and not request.node.get_closest_marker("system"):
        warnings.warn(
            f"This test started Python: {started[-1][:200]}\n"
            "If processes are its subject, mark it @pytest.mark.system. If not, use the local_mode fixture, and "
            "`invoke` and `execute` of in_process.py.",
            stacklevel=1,
        )


@pytest.fixture
def local_mode():
    """For tests that are not about processes: it spares them starting any."""
    covey.init(num_cpus=2, num_gpus=0, local_mode=True)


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


# Slow cases whose code a quicker case also runs. `make test-all` has them.
THOROUGH = re.compile(
    r"test_chaos\[[123]\]|test_it_learns_resumes_and_exports\[(sac|sac discrete|td3) cnn\]"
    r"|test_every_command_works\[(?!PPO|SAC|APPO|BC)|test_several_agents_train_on_a_cluster_to_the_same_bits\[DQN\]"
    r"|bit_identical_under_any_placement\[Slow-False\]|test_several_agents\[toy_agents"
)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow repeats")


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        is_in_system_folder = item.path.parent == Path(__file__).with_name("system")
        if item.get_closest_marker("xdist_group") or (is_in_system_folder and "local_mode" not in item.fixturenames):
            item.add_marker(pytest.mark.system)
    if not config.getoption("--all"):
        slow = [item for item in items if THOROUGH.search(item.name) or item.get_closest_marker("thorough")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
