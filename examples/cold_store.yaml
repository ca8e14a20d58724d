# PPO on the simulator in cold_store.js. Run `covey tune cold_store.yaml`, and `node cold_store.js` beside it.
algorithm: PPO
steps: 20_000
env:
  http:
    port: 9900
    observation_space:
      type: Dict
      spaces:
        state: {type: Box, shape: [4]}
        action_mask: {type: MultiBinary, n: 3}
    action_space: {type: Discrete, n: 3}
measures: [sum(cost), sum(spoilt)]
