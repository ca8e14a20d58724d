"""Compiled envs to try, and to copy from. Importing this registers them with Gymnasium."""

import gymnasium

gymnasium.register(
    "covey/CartPole-v1", "covey.examples.cartpole:CartPole", reward_threshold=475.0, max_episode_steps=500
)
gymnasium.register("covey/Pendulum-v1", "covey.examples.pendulum:Pendulum", max_episode_steps=200)
