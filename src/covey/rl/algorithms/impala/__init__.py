"""IMPALA (Espeholt et al. 2018), and APPO, which adds a clipped ratio (Luo et al. 2020)."""
