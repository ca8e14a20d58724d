"""From whatever a user gives as `env` to a recipe that any process can make the env from."""

import dataclasses
import importlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common import secrets, user_modules
from covey.common.errors import ConfigError, CoveyError, EnvError
from covey.common.nested import copy_containers
from covey.common.wording import brief, suggestion
from covey.envs import atari, registry, specs
from covey.envs.adapter import AdaptedEnv, has_env_methods
from covey.envs.agents import pettingzoo
from covey.envs.agents.adapter import AgentsEnv, adapted, with_agents
from covey.envs.constructor import construct, needs_keyword, takes_config
from covey.envs.http.env import HTTP_ENV, NOT_PLAYABLE, Clients, HttpEnv
from covey.envs.normalizers import check_normalizers
from covey.envs.vector import VectorEnvAdapter, vector_kind


class EnvContext(dict[str, Any]):
    """An env's own copy of `env_config`, with its place among the workers as attributes."""

    def __init__(
        self,
        env_config: Mapping[str, Any] | None = None,
        worker_index: int = 0,
        vector_index: int = 0,
        num_workers: int = 0,
        recreated_worker: bool = False,
        num_envs: int = 1,
    ) -> None:
        super().__init__(copy_containers(dict(env_config or {})))
        self.worker_index, self.vector_index, self.num_workers = worker_index, vector_index, num_workers
        self.recreated_worker, self.num_envs = recreated_worker, num_envs

    def __missing__(self, key: str) -> Any:
        """For the factory of a vector env. It is no real key, since a plain env may pass all of those on."""
        if key == "num_envs":
            return self.num_envs
        raise KeyError(key)


@dataclass(frozen=True)
class EnvSource:
    name: str
    config: Mapping[str, Any]
    creator: Callable[..., Any] | None = None
    spec: Any = None  # Gymnasium's EnvSpec, for an id
    is_registered: bool = False
    horizon: int | None = None
    is_atari: bool = False
    as_agents: bool = False  # even if it has only one
    vectorize: bool = False
    allow_normalizing_wrappers: bool = False

    def make(self, context: EnvContext) -> AdaptedEnv | AgentsEnv:
        """A vector env that has missed `num_envs`, as config.get() does, is made again with that as a real key."""
        again = EnvContext(context, **vars(context))
        again.setdefault("num_envs", context.num_envs)
        if self.vectorize or (self.creator and _takes_size(self.creator)):
            env = self._make(again)
        elif _is_missized(env := self._make(context), context) and "num_envs" not in self.config:
            env.close()
            try:
                env = self._make(again)
            except CoveyError:  # it has a size of its own, and a worker will say if that is wrong
                env = self._make(EnvContext(self.config, **vars(context)))
        if self.vectorize and not isinstance(env, VectorEnvAdapter):
            env.close()
            raise EnvError(
                f"vectorize=True, but {self.name} gave a single env. Return a vector env, or leave that out."
            )
        try:
            check_normalizers(env.env, self.name, self.allow_normalizing_wrappers)
        except EnvError:
            env.close()
            raise
        return env

    def make_with_agents(self, context: EnvContext) -> AgentsEnv:
        """Any kind of env in one form, for play outside training. Of a vector env, that is the first."""
        return with_agents(self.make(context))

    def _make(self, context: EnvContext) -> AdaptedEnv | AgentsEnv:
        time_limit = None
        try:
            if self.creator is not None:
                env = construct(registry.unpacked(self.creator), context, self.is_registered)
            elif self.vectorize or self.spec.entry_point is None:
                env = specs.make_vector(self.spec, context, self.is_atari)
            else:
                env, time_limit = specs.make(self.spec, context)
                env = atari.preprocessed(env) if self.is_atari else env
        except CoveyError:
            raise
        except (Exception, SystemExit) as error:
            raise EnvError(f"Making the env {self.name} raised {type(error).__name__}: {error}") from error
        return adapted(env, self.name, min(filter(None, (time_limit, self.horizon)), default=None), self.as_agents)


def _takes_size(creator: Callable[..., Any]) -> bool:
    return needs_keyword(creator := registry.unpacked(creator), "num_envs") and (
        not inspect.isclass(creator) or bool(vector_kind(creator))
    )


def _is_missized(env: Any, context: EnvContext) -> bool:
    return isinstance(env, VectorEnvAdapter) and not env.has_own_size and env.size != context.num_envs


def env_name(env: Any) -> str:
    if isinstance(env, str):
        return split_path(env)[1] if file_in(env) else env
    return str(getattr(env, "__name__", type(env).__name__))


def find_env(
    env: Any,
    config: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    atari_preprocessing: bool = True,
    vectorize: bool = False,
) -> EnvSource:
    """Look the env up and check what can be checked without making one."""
    source = EnvSource(env_name(env), dict(config or {}), horizon=horizon, vectorize=vectorize)
    secrets.note(source.config)
    if env is None:
        raise ConfigError("No env is set. Give one as environment(env='CartPole-v1'), or as the config key 'env'.")
    if isinstance(env, HttpEnv):
        raise ConfigError(NOT_PLAYABLE)
    found = _find_by_name(env) if isinstance(env, str) else env
    if type(found).__name__ == "EnvSpec":
        specs.time_limit_of(found, source.config)
        if isinstance(found.entry_point, str):
            user_modules.make_importable(found.entry_point.partition(":")[0])
        is_atari = atari_preprocessing and atari.is_atari(env, source.config)
        if vectorize:
            specs.vector_keywords(found, source.config, is_atari)
        elif is_atari:  # the wrapper skips frames, so the emulator must not
            atari.require("cv2")
            found = dataclasses.replace(found, kwargs=found.kwargs | {"frameskip": 1})
        return dataclasses.replace(source, name=found.id, spec=found, is_atari=is_atari)
    if pettingzoo.is_env_module(found):
        found = pettingzoo.ModuleEnv(found.__name__)
    if not callable(found):
        raise ConfigError(
            f"env is {brief(env)}, but each worker must make its own. Give a Gymnasium id, a registered name, the "
            "env's class, or a function that makes one."
        )
    is_registered = isinstance(env, str) and env in registry.creators
    size = {"num_envs": 1} if vectorize or _takes_size(found) else {}
    takes_config(registry.unpacked(found), {**size, **source.config}, is_registered)
    return dataclasses.replace(source, creator=found, is_registered=is_registered)


def is_known_name(name: str) -> bool:
    """Whether `name` can be found without importing a module that it names."""
    import gymnasium

    is_game = name.startswith("ALE/") or atari.is_game(name)
    is_registered = name in registry.creators or name in gymnasium.registry or _newest_version(name) is not None
    return is_game or is_registered or name.startswith("covey/") or pettingzoo.is_farama_path(name)


def file_in(name: str) -> Path | None:
    file = name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


def split_path(name: str) -> tuple[str, str]:
    """'module:Name', 'module.Name' or 'folder/module.py:Name' as (module, Name)."""
    if file := file_in(name):
        return file.stem, name.rpartition(":")[2]
    module, _, attribute = name.partition(":") if ":" in name else name.rpartition(".")
    return module, attribute


def _newest_version(name: str) -> Any:
    import gymnasium

    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _find_by_name(name: str) -> Any:
    import gymnasium

    if name in registry.creators:
        return registry.creators[name]
    if name == HTTP_ENV:
        return Clients
    if name.startswith("covey/"):
        importlib.import_module("covey.examples")
    if pettingzoo.is_farama_path(name):
        return pettingzoo.import_env_module(name)
    if name.startswith("ALE/") or atari.is_game(name):
        atari.register_games()
        name = name.removeprefix("ale_py:")
    module_name, attribute = split_path(name)
    module = import_for(module_name, name) if module_name and not is_known_name(name) else None
    env_id = attribute if module else name
    if (
        pettingzoo.is_env_module(module)
        and attribute in ("env", "parallel_env", "raw_env")
        and hasattr(module, attribute)
    ):
        return getattr(module, attribute)
    if hasattr(module, "__path__") and not hasattr(module, attribute) and _is_submodule(name):
        import_for(name, name)
    if module and hasattr(module, attribute):
        return _require_env_maker(getattr(module, attribute), name)
    found = registry.creators.get(env_id) or gymnasium.registry.get(env_id) or _newest_version(env_id)
    if found is None and "gym" in sys.modules:
        old_registry = sys.modules["gym"].envs.registry
        if old := getattr(old_registry, "env_specs", old_registry).get(env_id):
            found = gymnasium.envs.registration.EnvSpec(env_id, old.entry_point, kwargs=getattr(old, "kwargs", {}))
            found.max_episode_steps = old.max_episode_steps
    if found is None:
        known = [*registry.creators, *gymnasium.registry, *(vars(module) if module else ())]
        raise ConfigError(
            f"No env is called {name!r}.{suggestion(env_id, known)} Give a Gymnasium id, a name from register_env, "
            "'module:Id-v0' for an id that a module registers, or a path such as 'my_package.envs.MyEnv'."
        )
    return found


def _is_submodule(name: str) -> bool:
    return name.replace(".", "").isidentifier() and importlib.util.find_spec(name) is not None


def is_env_class(value: Any) -> bool:
    return inspect.isclass(value) and has_env_methods(value)


def is_users_code(found: Any) -> bool:
    """Whether a function, or an object's class, is defined outside Python and the installed packages."""
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    module = sys.modules.get(getattr(found, "__module__", ""))
    file = found.__code__.co_filename if inspect.isfunction(found) else getattr(module, "__file__", None) or "<none>"
    return not (file.startswith((*libraries, "<")) or "site-packages" in file)


def is_imported_maker(name: str) -> bool:
    """Whether a path such as 'shop.py:make' names an env class or a user's function, in a module that is loaded.

    A file may have been imported under any name, as `package/shop.py` is by `import package.shop`.
    """
    module_name, attribute = split_path(name)
    modules = [sys.modules.get(module_name)]
    if file := file_in(name):
        modules += [module for module in list(sys.modules.values()) if _is_loaded_from(module, file)]
    for module in modules:
        found = getattr(module, "__dict__", {}).get(attribute)
        if is_env_class(found) or (inspect.isfunction(found) and is_users_code(found)):
            return True
    return False


def _is_loaded_from(module: Any, file: Path) -> bool:
    loaded = getattr(module, "__dict__", {}).get("__file__")
    if not (isinstance(loaded, str) and loaded.endswith(file.name)):
        return False
    return Path(loaded).resolve() == file.expanduser().resolve()


def _require_env_maker(found: Any, name: str) -> Any:
    """A path in a file must not be a way to call any installed function, such as subprocess.run."""
    if is_env_class(found) or pettingzoo.is_env_module(found) or (inspect.isfunction(found) and is_users_code(found)):
        return found
    raise ConfigError(
        f"{name!r} is neither an env class, with reset() and step(), nor a function in your own code. "
        "To use an installed package's function, give it a name with register_env."
    )


def import_for(module_name: str, name: str, role: str = "env") -> Any:
    if file := file_in(name):
        user_modules.make_file_importable(file)
    elif not all(part.isidentifier() for part in module_name.split(".")):
        return None
    user_modules.make_importable(module_name)
    try:
        return user_modules.import_definitions(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"The {role} {name!r} needs the module {module_name!r}, which is not found. Run from the folder that "
                "holds it, install it, or add its folder to PYTHONPATH."
            ) from None
        raise ConfigError(f"Importing {module_name!r} for the {role} raised {type(error).__name__}: {error}") from error
