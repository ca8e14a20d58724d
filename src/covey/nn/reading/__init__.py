"""Reads a torch module into `covey.array`, by recording the ops of its forward pass.

`recorder` watches the pass, and `memory` knows which array each tensor stands for. `elementwise`, `shapes`,
`reductions`, `layers` and `sequences` have a rule for each op. `checks` decides whether a reading can be trusted.
"""
