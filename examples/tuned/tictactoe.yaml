# Self-play. It needs pettingzoo and pygame-ce.
tictactoe:
  run: PPO
  env: pettingzoo.classic.tictactoe_v3
  stop:
    timesteps_total: 600_000
  config:
    self_play:
      rating_interval: 10
      games: 400
    num_envs_per_worker: 16
    train_batch_size: 4000
    sgd_minibatch_size: 500
    num_sgd_iter: 5
    lr: [[0, 2.0e-3], [600_000, 0]]
    entropy_coeff: 0.1
    kl_coeff: 0
    clip_param: 0.2
    lambda: 0.8
    model:
      fcnet_hiddens: [128, 128]
      fcnet_activation: relu
