"""What each agent's rows hold, against what the env did."""

import numpy as np
import pytest
from support import small, tiny, trained
from toy_agents import Crowd, Steady, Told

import covey
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.kernels.layout import DISCOUNT, REWARD

ENDINGS = {TERMINATED: "terminated", TRUNCATED: "truncated", CONTINUES: None, CUT: None}


def built(config, **options):
    return config.update_from_dict({"num_workers": 0, "isolate_workers": False, **options}).build()


def transitions(algorithm, rounds=1):
    """Of each row: its observation, its reward, how it ends, and the observation after it."""
    trainer, found = algorithm._trainer, []
    trainer._prepare()
    for _ in range(rounds):
        for fragment in trainer.sampler.sample_round(trainer.snapshots())[0].fragments.values():
            truncated, spans = iter(fragment.truncated_observations), np.cumsum(fragment.spans[:, 0]).tolist()
            for at, (record, ending) in enumerate(zip(fragment.records, fragment.endings, strict=True)):
                after = next(truncated) if ending == TRUNCATED else None
                after = fragment.records[at + 1] if ending == CONTINUES else after
                after = fragment.last_observations[spans.index(at + 1)] if ending == CUT else after
                seen = record[:2].tolist()
                found.append(
                    (seen, fragment.rewards[at], ENDINGS[ending], None if after is None else after[:2].tolist())
                )
    return found


def played(first, *steps, fragment=None, **options):
    fragment = fragment or len(steps)
    config = tiny(Told, env_config={"first": first, "steps": steps}, rollout_fragment_length=fragment)
    algorithm = built(config, **options)
    return sorted(transitions(algorithm, len(steps) // fragment), key=lambda row: row[0][::-1]), algorithm


A, B, C = range(3)


def test_a_reward_goes_to_the_move_of_an_agent_that_does_not_observe():
    rows, algorithm = played("A", ("B", {"A": 5}), ("", {"B": 2}, "*"))
    assert rows == [([0, A], 5, "terminated", None), ([1, B], 2, "terminated", None)]
    assert algorithm.workers.foreach_env(lambda env: env.asked) == [[["A", "B"]]]


@pytest.mark.parametrize("fragment", [1, 5])
def test_rewards_while_idle_add_up_even_across_fragments(fragment):
    rows, _ = played("A", ("B", {}), *[("B", {"A": 1})] * 3, ("", {"A": -10, "B": 1}, "*"), fragment=fragment)
    assert rows[0] == ([0, A], -7, "terminated", None)
    assert [row[1:] for row in rows[1:]] == [
        (0, None, [2, B]),
        (0, None, [3, B]),
        (0, None, [4, B]),
        (1, "terminated", None),
    ]


def test_each_agent_is_truncated_at_its_own_observation():
    rows, _ = played("AB", ("AB", {"A": 1, "B": 2}, "", "*"))
    assert rows == [([0, A], 1, "truncated", [1, A]), ([0, B], 2, "truncated", [1, B])]


def test_an_agents_own_ending_comes_before_the_episodes():
    rows, _ = played("AB", ("AB", {}, "*A", "B"))
    assert [row[2] for row in rows] == ["terminated", "truncated"]


def test_a_truncation_without_an_observation_is_pointed_out(capsys):
    rows, _ = played("AB", ("A", {"B": 3}, "", "*"))
    assert rows[1] == ([0, B], 3, "truncated", [0, B])
    assert "truncated agent 'B' at step 1 without a final observation" in capsys.readouterr().err


def test_an_agent_that_is_done_before_it_acts_has_no_row():
    rows, _ = played("A", ("A", {}), ("A", {}), ("AC", {"A": 1, "C": 4}, "C"), ("", {"A": 1}, "*"))
    assert [(seen, reward) for seen, reward, *_ in rows] == [([0, A], 0), ([1, A], 0), ([2, A], 1), ([3, A], 1)]


LATE = [("AB", {"B": 2}), ("A", {"B": 1}, "B"), ("A", {"B": 3}), ("", {"B": 4}, "*")]


@pytest.mark.parametrize("fragment", [1, 2, 4])
@pytest.mark.parametrize("comes_back", [False, True])
def test_a_reward_after_the_end_goes_to_the_last_action(fragment, comes_back, capsys):
    steps = [*LATE[:3], ("B", {"B": 4}), ("A", {}), ("A", {}), ("A", {}), ("", {}, "*")] if comes_back else LATE
    _, algorithm = played("AB", *steps, fragment=fragment)
    rows = [row[:3] for row in transitions(algorithm, len(steps) // fragment) if row[0][1] == B]
    again = [([4, B], 0, "terminated")] if comes_back else []
    assert rows == [([0, B], 2, None), ([1, B], 8, "terminated"), *again]
    assert "after it was done" not in capsys.readouterr().err


def test_a_row_that_waits_for_a_late_reward_is_resumed():
    _, algorithm = played("AB", *LATE, fragment=1)
    transitions(algorithm, 3)
    resumed = algorithm.config.build()
    resumed.restore(algorithm.save())
    assert ([1, B], 8, "terminated", None) in transitions(resumed)


def test_a_late_reward_that_is_not_credited_counts_in_the_return_and_is_pointed_out(capsys):
    steps = [("A", {"B": 1}, "B"), ("", {"B": 7}, "*")]
    config = tiny(Told, env_config={"first": "AB", "steps": steps}, num_workers=0, credit_late_rewards=False)
    result = trained(config, 1)[1][0]
    assert result["env_runners"]["agent_episode_returns_mean"] == {"A": 0, "B": 8}
    assert "gave agent 'B' a reward at step 2, after it was done" in capsys.readouterr().err


def test_the_horizon_truncates():
    rows, _ = played("A", ("A", {}), ("A", {"A": 1}), horizon=2)
    assert rows[1] == ([1, A], 1, "truncated", [2, A])


def test_a_parallel_env_that_empties_its_agents_ends_and_is_paid():
    result = trained(tiny(Steady, env_config={"agents": 4}, train_batch_size=100, num_workers=0), 1)[1][0]
    assert (result["episodes_total"], result["episode_reward_mean"], result["episode_len_mean"]) == (20, 50, 5)
    assert (result["timesteps_total"], result["agent_timesteps_total"], result["num_agent_steps_trained"]) == (
        100,
        400,
        400,
    )


def ledger_of(algorithm):
    return {
        k: tuple(v) for ledger in algorithm.workers.foreach_env(lambda env: env.ledger)[0] for k, v in ledger.items()
    }


@pytest.mark.parametrize("fragment", [1, 7])
@pytest.mark.parametrize("mapping", [None, "agent_id"])
def test_rows_are_the_envs_own_transitions(fragment, mapping):
    config = tiny(Crowd, env_config={"numbered": True}, rollout_fragment_length=fragment, num_envs_per_worker=3)
    algorithm = built(config, policy_mapping_fn=mapping)
    rows, ledger = transitions(algorithm, 280 // fragment), ledger_of(algorithm)
    found = {seen[0]: (reward, ending, after and after[0]) for seen, reward, ending, after in rows}
    assert len(found) == len(rows) > 800
    assert found == {number: entry for number, entry in ledger.items() if entry[1] or entry[2]}


def test_the_rows_of_a_crashed_episode_can_be_dropped():
    config = tiny(Crowd, env_config={"numbered": True, "fails_at": 6}, rollout_fragment_length=600)
    rows = transitions(algorithm := built(config, batch_mode="complete_episodes", crashed_episodes="drop"))
    assert algorithm.workers.foreach_worker(lambda worker: worker._owner.restarts)[0]
    assert {after[0] for *_, ending, after in rows if not ending} <= {seen[0] for seen, *_ in rows}


def test_a_replay_buffer_follows_each_agent_through_its_rounds():
    config = small("DQN", env=Crowd, env_config={"numbered": True}, n_step=3, rollout_fragment_length=1, gamma=0.5)
    algorithm = built(
        config, num_envs_per_worker=2, train_batch_size=2000, learning_starts=10**6, timesteps_per_iteration=400
    )
    algorithm.train()
    ledger, buffer = ledger_of(algorithm), algorithm._trainer.policies["default_policy"].buffer
    batch, lengths = buffer.draw(np.random.default_rng(0), None, 0.4), set()
    for first, last, reward, discount in zip(
        *batch.observations[:, :, 0], *batch.facts[[REWARD, DISCOUNT]], strict=True
    ):
        number, total, steps, ending = first, 0, 0, None
        while steps < 3 and not ending and number in ledger and any(ledger[number][1:]):
            own, ending, number = ledger[number]
            total, steps = total + 0.5**steps * own, steps + 1
        lengths.add(steps)
        assert (reward, discount) == pytest.approx((total, 0 if ending == "terminated" else 0.5**steps))
        assert ending == "terminated" or last == number
    assert lengths == {1, 2, 3}


def test_batches_may_count_agent_steps_and_an_absent_agent_counts_as_none():
    env_config = {"first": "AB", "steps": [("AB", {}), ("", {}, "*")]}
    env = type("Absent", (Told,), {"possible_agents": list("ABC")})
    config = tiny(env, env_config=env_config, count_steps_by="agent_steps", policy_mapping_fn="agent_id", num_workers=0)
    algorithm = config.build()
    result = [algorithm.train() for _ in range(2)][-1]
    assert (result["timesteps_total"], result["num_agent_steps_sampled"]) == (128, 256)
    assert result["env_runners"]["num_agent_steps_sampled_lifetime"] == {"A": 128, "B": 128, "C": 0}
    assert np.isnan(result["learners"]["C"]["policy_loss"])
    assert "policy_C_reward" not in result["hist_stats"]
    assert np.isfinite(result["learners"]["A"]["curr_kl_coeff"])


@pytest.mark.parametrize("learner", ["native", "torch"])
def test_a_rare_policy_learns_from_the_few_rows_that_it_gets(learner):
    steps = [("B", {"A": 1}, "A"), *[("B", {})] * 23, ("", {}, "*")]
    config = tiny(Told, env_config={"first": "A", "steps": steps}, policies=["A", "B"], sgd_minibatch_size=128)
    algorithm = built(config, train_batch_size=128, learner=learner)
    before, result = algorithm.get_weights()["A"], algorithm.train()
    assert result["env_runners"]["num_module_steps_sampled_lifetime"]["A"] == 6
    assert np.isfinite(list(result["learners"]["A"].values())).all()
    assert (before["value.head.bias"] != algorithm.get_weights()["A"]["value.head.bias"]).all()


def test_an_env_in_which_nobody_acts_again_is_refused():
    class Stuck(Told):
        def step(self, actions):
            return {}, {}, {"__all__": False}, {}, {}

    config = tiny(Stuck, env_config={"first": "A", "steps": []}, count_steps_by="agent_steps")
    with pytest.raises(covey.EnvError, match="no agent has had an observation for 100,000 steps"):
        built(config).train()
