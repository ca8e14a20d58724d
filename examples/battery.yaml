# PPO on the compiled env in battery.py. Run it from this folder: covey tune battery.yaml
battery:
  run: PPO
  env: battery:Battery
  stop:
    timesteps_total: 2000000
  config:
    num_workers: 0
    num_envs_per_worker: 16
    train_batch_size: 8192
    sgd_minibatch_size: 256
    num_sgd_iter: 4
    lr: 0.001
    lambda: 0.95
    info_metrics: [bought]
    model:
      fcnet_hiddens: [64, 64]
