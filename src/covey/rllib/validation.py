"""One trial's config as typed settings, or an error that names the option at fault."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from covey.common.nested import Config
from covey.common.wording import brief, listed, suggestion
from covey.envs import atari
from covey.rl.settings import ModelSettings, PPOSettings
from covey.rl.sizes import over_a_limit
from covey.rllib import options, spellings
from covey.rllib.options import Unsupported
from covey.rllib.spellings import OptionError, is_set, require_supported, with_covey_keys
from covey.rllib.typed import typed

_PLAIN_MODEL = ModelSettings()


def settings_from(config: Mapping[str, Any]) -> tuple[PPOSettings, list[str]]:
    """The settings, and a notice for each option that will have no effect."""
    given = with_covey_keys(config)
    try:
        settings, notices = _settings_from(given)
    except OptionError as error:
        error.args = (spellings.as_written(str(error), config),)
        raise
    return settings, [spellings.as_written(notice, config) for notice in notices]


def _settings_from(given: Config) -> tuple[PPOSettings, list[str]]:
    notices = list(_drop_unsupported(given, spellings.INERT, spellings.REFUSED))
    if str(framework := given.pop("framework", None) or "torch").lower() not in options.FRAMEWORKS:
        raise OptionError(
            f"framework must be one of {listed(options.FRAMEWORKS, 'or')}; got {framework!r}.", "framework"
        )
    for key in ("env_config", "evaluation_config", "model", "custom_resources_per_worker"):
        given[key] = _as_dict(key, given.get(key))
    notices += _drop_unsupported(given["model"], spellings.MODEL_INERT, spellings.MODEL_REFUSED)
    given["model"] = _model_options(given["model"])
    is_atari = atari.is_atari(given.get("env"), given["env_config"])
    if (
        is_atari and typed({"atari_preprocessing": given.get("atari_preprocessing", True)}).atari_preprocessing
    ):  # as in RLlib
        given["clip_rewards"] = True if given.get("clip_rewards") is None else given["clip_rewards"]
        given["model"] |= {"framestack": atari.FRAMES} if given["model"].get("framestack", True) is True else {}
    notices += _keep_evaluation_overrides(given)
    settings = typed({"lambda_" if key == "lambda" else key: value for key, value in given.items()})
    if excess := over_a_limit(settings):
        raise OptionError(excess[1], excess[0])
    _require_consistent(settings)
    return settings, notices + list(_idle_settings(settings))


def _model_options(given: Config) -> Config:
    defaults = spellings.default_config()["model"]
    has_head = bool(given.get("head_fcnet_hiddens"))
    for other, name in options.MODEL_SPELLINGS.items():
        if other in given:
            if not any(
                spellings.is_same(given.get(name, given[other]), v) for v in (given[other], defaults[name], "relu")
            ):
                raise spellings.disagreement(name, given[name], other, given[other])
            given[name] = given.pop(other)
    if has_head and given.get("post_fcnet_activation", "auto") == "auto":
        given["post_fcnet_activation"] = "relu"  # a head is a network of its own in RLlib's new API stack
    for name in given.keys() - spellings.MODEL_KEYS:
        known = [*spellings.MODEL_KEYS, *spellings.MODEL_REFUSED]
        raise OptionError(f"model has no option {name!r}.{suggestion(name, known)}", str(name))
    unset = dict.fromkeys(("fcnet_activation", "conv_activation", "post_fcnet_activation"), "linear")
    unset_too: Config = {"post_fcnet_hiddens": (), "custom_model_config": {}}
    return {name: (unset | unset_too).get(name) if value is None else value for name, value in given.items()}


def _as_dict(key: str, value: Any) -> Config:
    if hasattr(value, "algo_class"):
        return spellings.chosen_options(value.to_dict())
    if value is not None and not isinstance(value, Mapping):
        raise OptionError(f"{key} must be a dict; got {brief(value)}.", key)
    return dict(value or {})


def _drop_unsupported(
    given: Config, inert: Mapping[str, Unsupported], refused: Mapping[str, Unsupported]
) -> Iterator[str]:
    for name in list(given):
        require_supported(name, given[name], refused)
        if name in inert and is_set(inert[name], name, given[name]):
            yield f"{name} has no effect: {inert[name].reason}."
        if name in inert or name in refused:
            del given[name]


def _keep_evaluation_overrides(given: Config) -> Iterator[str]:
    written = given["evaluation_config"]
    overrides = with_covey_keys(written)
    for name, value in written.items():
        key = spellings.key_of(name)
        require_supported(key, value)
        if key == "num_workers":
            yield f"evaluation_config's {name} does nothing. evaluation_num_workers sets how many workers evaluate."
        elif key in ("observation_filter", "normalize_actions", "clip_actions", "model", "seed"):
            raise OptionError(f"evaluation_config cannot change {name}: evaluation runs the policy as trained.", name)
        elif key not in options.EVALUATION_KEYS:
            yield f"evaluation_config's {name} does nothing. Only {listed(options.EVALUATION_KEYS)} apply there."
    kept = {key: overrides[key] for key in options.EVALUATION_KEYS if key in overrides}
    if kept:
        checked = typed(kept | {"env_config": _as_dict("env_config", kept.get("env_config"))})
        kept = {key: getattr(checked, key) for key in kept}
    given["evaluation_config"] = kept


def _require_consistent(settings: PPOSettings) -> None:
    model = settings.model
    if settings.learner == "native" and model.beyond_mlp:
        raise OptionError(
            f"learner='native' trains only MLPs, and {model.beyond_mlp} needs torch. Leave learner out.", "learner"
        )
    if model.custom_model and model.use_lstm:
        raise OptionError(
            "use_lstm does not wrap a custom_model. Put the LSTM into it, with state_sizes().", "use_lstm"
        )
    if settings.sgd_minibatch_size > settings.train_batch_size:
        raise OptionError(
            f"sgd_minibatch_size ({settings.sgd_minibatch_size}) is larger than train_batch_size "
            f"({settings.train_batch_size}). Lower the minibatch size, or raise the batch size.",
            "train_batch_size",
        )
    for name in ("lr", "lr_schedule", "clip_param", "entropy_coeff", "entropy_coeff_schedule"):
        points = getattr(settings, name)
        if isinstance(points, list):
            if any(later[0] <= earlier[0] for earlier, later in itertools.pairwise(points)):
                raise OptionError(
                    f"The steps in {name} must rise, as in [[0, 0.001], [100_000, 0]]; got {points}.", name
                )
            if getattr(settings, f"{name}_schedule", None):
                raise OptionError(f"Both {name} and {name}_schedule are schedules. Give one of them.", name)


def _idle_settings(settings: PPOSettings) -> Iterator[str]:
    def is_changed(name: str) -> bool:
        return bool(getattr(settings, name) != getattr(PPOSettings, name))

    for name in ("lr", "entropy_coeff"):
        schedule = getattr(settings, f"{name}_schedule")
        if schedule and is_changed(name) and getattr(settings, name) != schedule[0][1]:
            yield f"{name} has no effect, since {name}_schedule is set."
    for name, is_idle, why in (
        ("lambda_", not settings.use_gae, "use_gae is off"),
        ("kl_target", not (settings.use_kl_loss and settings.kl_coeff), "the KL term is off"),
        ("observation_clip", settings.observation_filter == "NoFilter", "there is no observation_filter"),
    ):
        if is_idle and is_changed(name):
            yield f"{name.rstrip('_')} has no effect, since {why}."
    yield from _idle_model_settings(settings.model)
    asks_for_evaluation = (
        settings.evaluation_num_workers or settings.evaluation_config or is_changed("evaluation_duration")
    )
    if asks_for_evaluation and not settings.evaluation_interval:
        yield "evaluation_interval is not set, so the evaluation settings apply only when evaluate() is called."
    if settings.evaluation_duration == "auto":
        yield "evaluation_duration='auto' evaluates for as many steps as a batch has, so that results repeat."
    if settings.batch_steps > 1.1 * settings.train_batch_size:
        yield (
            f"Each batch has {settings.batch_steps:,} steps, not train_batch_size={settings.train_batch_size:,}, "
            "since every env takes a whole fragment. Use fewer envs or a shorter rollout_fragment_length."
        )


def _idle_model_settings(model: ModelSettings) -> Iterator[str]:
    built_in = (
        "fcnet_hiddens",
        "fcnet_activation",
        "vf_share_layers",
        "initializer",
        "conv_filters",
        "conv_activation",
    )
    for names, is_idle, why in (
        (("lstm_cell_size", "lstm_use_prev_action", "lstm_use_prev_reward"), not model.use_lstm, "use_lstm is off"),
        (("max_seq_len",), not (model.use_lstm or model.custom_model), "use_lstm is off"),
        (("post_fcnet_activation",), not model.post_fcnet_hiddens, "there are no post_fcnet_hiddens"),
        (("custom_model_config",), not model.custom_model, "there is no custom_model"),
        ((*built_in, "post_fcnet_hiddens"), model.custom_model, "custom_model replaces the built-in network"),
    ):
        for name in names if is_idle else ():
            is_rllibs_default = name == "post_fcnet_activation" and model.post_fcnet_activation == "relu"
            if getattr(model, name) != getattr(_PLAIN_MODEL, name) and not is_rllibs_default:
                yield f"{name} has no effect, since {why}."
