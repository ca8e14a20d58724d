# RL Baselines3 Zoo's settings for this env, with smaller networks and batches.
pendulum-sac:
  run: SAC
  env: Pendulum-v1
  stop:
    timesteps_total: 20_000
  config:
    actor_lr: 1.0e-3
    critic_lr: 1.0e-3
    alpha_lr: 1.0e-3
    train_batch_size: 128
    learning_starts: 100
    prioritized_replay: false
    model:
      fcnet_hiddens: [64, 64]
