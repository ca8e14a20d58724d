"""An algorithm that restores an imported checkpoint takes on the network that its weights need.

The same options do not always mean the same network in RLlib and in covey, so the user's config may describe another.
"""

from covey.common.nested import Config, merged
from covey.compat.ray.rllib.options import MODEL_SPELLINGS
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.checkpoint import Stored
from covey.rl.settings import Settings
from covey.rl.warm_start import likeness


def difference(spec: AlgorithmSpec, settings: Settings, stored: Stored) -> str:
    """The first option under which the stored weights would play otherwise, or ""."""
    for name in stored.state["policies"]:
        saved = stored.description(name)
        if found := likeness.difference(saved, spec.describe_policy(settings.of_policy(name), saved.spaces)):
            return found
    return ""


def with_network(config: Config, network: Config) -> Config:
    """`config`, with the options of `network` in the place of its own in any spelling."""
    changed = merged(config, network)
    for key in changed.keys() & {"model", "q_model_config"}:
        changed[key] = {name: value for name, value in changed[key].items() if name not in MODEL_SPELLINGS}
    if changed.get("policy_model_config"):
        changed["policy_model_config"] = merged(changed["policy_model_config"], network.get("model", {}))
    return changed
