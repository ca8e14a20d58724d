# CleanRL's settings for MuJoCo tasks. It needs gymnasium[mujoco].
hopper:
  run: PPO
  env: Hopper-v5
  stop:
    timesteps_total: 999_424  # the whole batches within 1,000,000
  config:
    num_workers: 1
    train_batch_size: 2048
    sgd_minibatch_size: 64
    num_sgd_iter: 10
    gamma: 0.99
    lambda: 0.95
    lr: [[0, 3.0e-4], [1_000_000, 0]]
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
      free_log_std: true
