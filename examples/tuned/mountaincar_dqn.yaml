# From RL Baselines3 Zoo's settings, with a smaller network, double and dueling Q, n-step returns and a falling rate.
mountaincar-dqn:
  run: DQN
  env: MountainCar-v0
  stop:
    timesteps_total: 120_000
  config:
    lr: [[0, 4.0e-3], [120_000, 0]]
    train_batch_size: 128
    buffer_size: 10_000
    gamma: 0.98
    rollout_fragment_length: 20
    updates_per_step: 0.5
    target_network_update_freq: 600
    epsilon: [[0, 1], [24_000, 0.07]]
    prioritized_replay: false
    n_step: 3
    grad_clip: 10
    hiddens: []
    model:
      fcnet_hiddens: [64, 64]
      fcnet_activation: relu
