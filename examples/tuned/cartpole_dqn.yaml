# From RL Baselines3 Zoo's settings, with a smaller network, double and dueling Q, n-step returns and a falling rate.
cartpole-dqn:
  run: DQN
  env: CartPole-v1
  stop:
    timesteps_total: 50_000
  config:
    lr: [[0, 2.3e-3], [50_000, 0]]
    train_batch_size: 64
    buffer_size: 100_000
    rollout_fragment_length: 250
    updates_per_step: 0.5
    target_network_update_freq: 10
    epsilon: [[0, 1], [10_000, 0.3]]  # so that the buffer keeps some falls
    n_step: 5
    grad_clip: 10
    hiddens: []
    model:
      fcnet_hiddens: [64, 64]
      fcnet_activation: relu
