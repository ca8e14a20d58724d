"""Whether a checkpoint's weights would play in another policy as they play in their own."""

import dataclasses

from covey.common.errors import ConfigError
from covey.envs.spaces import without_bounds
from covey.rl.policy.description import PolicyDescription
from covey.store import values


def require_same_interface(teacher: PolicyDescription, pupil: PolicyDescription) -> None:
    """Refuse a teacher that cannot play in the pupil's env at all. Bounds may differ."""
    if without_bounds(teacher.spaces.observations) == without_bounds(pupil.spaces.observations):
        teacher = dataclasses.replace(teacher, observation_space=pupil.observation_space)  # it picks its own fields
    if mismatch := teacher.space_of_another_layout(pupil):
        role, taught, wanted = mismatch
        raise ConfigError(
            f"The warm_start checkpoint's {role.replace('_', ' ')} is {taught}, but the env's is {wanted}. "
            "Give warm_start a function that converts between them and calls covey.load_policy(path).act."
        )


def difference(teacher: PolicyDescription, pupil: PolicyDescription) -> str:
    """What would make the teacher's weights play otherwise in the pupil, or "" if nothing would."""
    if teacher.action_space != pupil.action_space:
        return "action_space"
    if teacher.correction != pupil.correction:
        return "correct"
    if without_bounds(teacher.observation_space) != without_bounds(pupil.observation_space):
        return "choice of fields"
    if (teacher.lists, teacher.pointers) != (pupil.lists, pupil.pointers):
        return "network"
    if teacher.actions.continuous:
        if teacher.normalize_actions != pupil.normalize_actions:
            return "normalize_actions"
        if not teacher.normalize_actions and teacher.clip_actions != pupil.clip_actions:
            return "clip_actions"
    if teacher.filters_observations != pupil.filters_observations:
        return "observation_filter"
    if teacher.filters_observations and teacher.observation_clip != pupil.observation_clip:
        return "observation_clip"
    if teacher.mask != pupil.mask:
        return "action_mask_key"
    if teacher.state_size != pupil.state_size:
        return "centralized_critic"
    if (teacher.body, teacher.head, teacher.critics) != (pupil.body, pupil.head, pupil.critics):
        return "model"
    for taught, wanted in zip((teacher.body, *teacher.critics), (pupil.body, *pupil.critics), strict=True):
        if _by_name(taught.network) != _by_name(wanted.network):
            return "network"
        if _by_name(taught.custom) != _by_name(wanted.custom):
            return "custom_model"
        if _by_name(taught.custom_config) != _by_name(wanted.custom_config):
            return "custom_model_config"
    return ""


def _by_name(value: object) -> object:
    """A form of `value` to compare. Code counts by its name alone, since a class may have moved to another module."""
    return values.plain(values.decode(values.encode(value), lambda code: code.name.partition(":")[2]))
