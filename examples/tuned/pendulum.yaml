# RL Baselines3 Zoo's settings for this env, with plain Gaussian exploration and a falling learning rate.
pendulum:
  run: PPO
  env: Pendulum-v1
  stop:
    timesteps_total: 299_008  # the whole batches within 300,000
  config:
    num_workers: 2
    num_envs_per_worker: 2
    train_batch_size: 4096
    sgd_minibatch_size: 64
    num_sgd_iter: 10
    gamma: 0.9
    lambda: 0.95
    lr: [[0, 1.0e-3], [300_000, 0]]
    clip_param: 0.2
    kl_coeff: 0
    vf_loss_coeff: 0.5
    grad_clip: 0.5
    adam_epsilon: 1.0e-5
    normalize_advantages: minibatch
    model:
      fcnet_hiddens: [64, 64]
      initializer: orthogonal
      free_log_std: true
