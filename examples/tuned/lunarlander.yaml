# RL Baselines3 Zoo's settings for this env. It needs gymnasium[box2d].
lunarlander:
  run: PPO
  env: LunarLander-v3
  stop:
    timesteps_total: 999_424  # the whole batches within 1,000,000
  config:
    num_workers: 4
    num_envs_per_worker: 4
    train_batch_size: 16384
    sgd_minibatch_size: 64
    num_sgd_iter: 4
    gamma: 0.999
    lambda: 0.98
    lr: 3.0e-4
    clip_param: 0.2
    entropy_coeff: 0.01
    kl_coeff: 0
    vf_loss_coeff: 0.5
    grad_clip: 0.5
    adam_epsilon: 1.0e-5
    normalize_advantages: minibatch
    model:
      fcnet_hiddens: [64, 64]
      initializer: orthogonal
