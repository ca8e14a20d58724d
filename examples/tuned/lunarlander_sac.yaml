# RL Baselines3 Zoo's settings for this env, with smaller networks. It needs gymnasium[box2d].
lunarlander-sac:
  run: SAC
  env: LunarLanderContinuous-v3
  stop:
    timesteps_total: 500_000
  config:
    actor_lr: &falling [[0, 7.3e-4], [500_000, 0]]
    critic_lr: *falling
    alpha_lr: *falling
    tau: 0.01
    use_huber: false
    train_batch_size: 128
    learning_starts: 10_000
    prioritized_replay: false
    exploration_config:
      random_timesteps: 10_000
    model:
      fcnet_hiddens: [128, 128]
