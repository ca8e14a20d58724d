# Four trials, in a few seconds: covey tune examples/cartpole_grid.yaml
cartpole-grid:
  run: PPO
  env: CartPole-v1
  stop:
    timesteps_total: 200_000
  config:
    seed: 0
    lr: {grid_search: [1e-4, 1e-3]}
    gamma: {grid_search: [0.9, 0.99]}
    lambda: 0.95
    num_workers: 2
    num_envs_per_worker: 4
    train_batch_size: 2048
    sgd_minibatch_size: 64
    num_sgd_iter: 10
    model:
      fcnet_hiddens: [64, 64]
