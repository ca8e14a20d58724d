# Three agents share one policy. Add `centralized_critic: true` for MAPPO. It needs mpe2.
spread:
  run: PPO
  env: mpe2.simple_spread_v4
  stop:
    timesteps_total: 600_000
  config:
    num_envs_per_worker: 16
    train_batch_size: 2000
    sgd_minibatch_size: 500
    num_sgd_iter: 5
    lr: [[0, 3.0e-3], [600_000, 0]]
    gamma: 0.9
    lambda: 0.4
    clip_param: 0.2
    kl_coeff: 0
    entropy_coeff: 0.02
    grad_clip: 0.5
    normalize_rewards: true
    observation_filter: MeanStdFilter
    model:
      fcnet_hiddens: [128, 128]
