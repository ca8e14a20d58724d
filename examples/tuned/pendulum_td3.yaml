# RL Baselines3 Zoo's settings for this env, with smaller networks and batches, and an earlier start.
pendulum-td3:
  run: TD3
  env: Pendulum-v1
  stop:
    timesteps_total: 20_000
  config:
    gamma: 0.98
    train_batch_size: 128
    learning_starts: 2000
    actor_hiddens: [64, 64]
    critic_hiddens: [128, 128]
    exploration_config:
      random_timesteps: 2000
