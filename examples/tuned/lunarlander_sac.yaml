# RL Baselines3 Zoo's settings for this env, with smaller networks, n-step returns and fewer steps. It needs gymnasium[box2d].
lunarlander-sac:
  run: SAC
  env: LunarLanderContinuous-v3
  stop:
    timesteps_total: 200_000
  config:
    actor_lr: &falling [[0, 7.3e-4], [200_000, 0]]
    critic_lr: *falling
    alpha_lr: *falling
    n_step: 3
    tau: 0.01
    train_batch_size: 128
    learning_starts: 10_000
    prioritized_replay: false
    exploration_config:
      random_timesteps: 10_000
    model:
      fcnet_hiddens: [64, 64]
