# RL Baselines3 Zoo's settings for this env, with double and dueling Q and a learning rate that falls.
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
    epsilon: [[0, 1], [8000, 0.04]]
    prioritized_replay: false
    grad_clip: 10
    hiddens: []
    model:
      fcnet_hiddens: [256, 256]
      fcnet_activation: relu
