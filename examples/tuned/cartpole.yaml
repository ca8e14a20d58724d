# RL Baselines3 Zoo's settings for this env.
cartpole:
  run: PPO
  env: CartPole-v1
  stop:
    timesteps_total: 99_840  # the whole batches within 100,000
  config:
    num_workers: 2
    num_envs_per_worker: 4
    train_batch_size: 256
    sgd_minibatch_size: 256
    num_sgd_iter: 20
    gamma: 0.98
    lambda: 0.8
    lr: [[0, 1.0e-3], [100_000, 0]]
    clip_param: [[0, 0.2], [100_000, 0]]
    kl_coeff: 0
    vf_loss_coeff: 0.5
    grad_clip: 0.5
    adam_epsilon: 1.0e-5
    normalize_advantages: minibatch
    model:
      fcnet_hiddens: [64, 64]
      initializer: orthogonal
