"""The names in which an experiment's config is written. Each way into covey has its own."""

from collections.abc import Mapping

from covey.common.nested import Config, flatten, merged
from covey.common.spelled import Spellings
from covey.experiment.result_keys import ResultKeys
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.settings import Settings
from covey.trials import configs

# A resumed experiment may change these: they say where and how carefully it runs, not what it computes.
ADJUSTABLE = frozenset(
    {
        *("sample_timeout_s", "recreate_failed_workers", "max_num_worker_restarts", "crashed_episodes"),
        *("num_gpus", "num_cpus_for_driver", "num_cpus_per_worker", "num_gpus_per_worker"),
        *("custom_resources_per_worker", "isolate_workers", "max_replay_steps", "learner"),
    }
)


class Dialect:
    """This one has the settings' own names. Subclasses translate other names into those."""

    def __init__(self, spec: AlgorithmSpec) -> None:
        self.spec = spec
        self.spellings = Spellings()
        self.statistic_names: Mapping[str, tuple[str, ...]] = {}  # under "learners" in a result, where they differ
        self.adjustable = ADJUSTABLE
        # The keys that cannot change under a checkpoint.
        self.immutable = frozenset({"model", "observation_filter", "action_mask_key"})

    def translated(self, config: Config) -> Config:
        """With the settings' own names. Values may still be search spaces."""
        return configs.in_groups(self.spec, config)

    def default_config(self) -> Config:
        return configs.default_config(self.spec)

    def full_config(self, config: Config) -> Config:
        """One trial's config as a checkpoint stores it: translated, and with every default filled in."""
        return merged(self.default_config(), self.translated(config))

    def settings(self, config: Config) -> tuple[Settings, list[str]]:
        """One trial's settings, and a notice for each option that will have no effect."""
        settings = configs.settings_from(self.spec, self.translated(config))
        return settings, list(settings.notices())

    def essentials(self, space: Config) -> Config:
        """The form in which two search spaces are compared."""
        return space

    def chosen(self, config: Config) -> frozenset[str]:
        """The slash paths that the user has set in a translated config."""
        return frozenset(flatten(config))

    def facts(self, config: Config, settings: Settings) -> dict[str, str]:
        """Further lines for the plan, by heading."""
        return {}

    def result_keys(self, config: Config, usual: ResultKeys) -> ResultKeys:
        """Those of a trial, where this dialect adds to the `usual` ones."""
        return usual

    def remark_on_learner(self, config: Config) -> str:
        return ""

    def runs_users_hooks(self, config: Config, settings: Settings) -> bool:
        """Whether code of the user's may add keys to the results."""
        return False

    def asked_for(self, request: str) -> str:
        """What the plan says that a trial asks for, given the CPUs and GPUs that its settings add up to."""
        return request

    def reworded(self, text: str) -> str:
        """A message about the settings, with this dialect's names for them."""
        return text
