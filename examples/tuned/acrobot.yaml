# RL Baselines3 Zoo's settings for this env.
acrobot:
  run: PPO
  env: Acrobot-v1
  stop:
    timesteps_total: 999_424  # the whole batches within 1,000,000
  config:
    num_workers: 4
    num_envs_per_worker: 4
    train_batch_size: 4096
    sgd_minibatch_size: 64
    num_sgd_iter: 4
    gamma: 0.99
    lambda: 0.94
    lr: 3.0e-4
    clip_param: 0.2
    observation_filter: MeanStdFilter
    observation_clip: 10
    normalize_rewards: true
    kl_coeff: 0
    vf_loss_coeff: 0.5
    grad_clip: 0.5
    adam_epsilon: 1.0e-5
    normalize_advantages: minibatch
    model:
      fcnet_hiddens: [64, 64]
      initializer: orthogonal
