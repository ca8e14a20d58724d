# From RL Baselines3 Zoo's settings, with a smaller network, double and dueling Q, n-step returns and a falling rate.
acrobot-dqn:
  run: DQN
  env: Acrobot-v1
  stop:
    timesteps_total: 100_000
  config:
    lr: [[0, 6.3e-4], [100_000, 0]]
    train_batch_size: 128
    learning_starts: 0
    rollout_fragment_length: 4
    updates_per_step: 0.5
    target_network_update_freq: 250
    epsilon: [[0, 1], [12_000, 0.1]]
    prioritized_replay: false
    n_step: 3
    td_error_loss_fn: huber  # steadier, and this env has no rare large reward for it to misjudge
    grad_clip: 10
    hiddens: []
    model:
      fcnet_hiddens: [64, 64]
      fcnet_activation: relu
