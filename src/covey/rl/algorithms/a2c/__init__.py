"""A2C (Mnih et al. 2016), which also stands in for A3C and PG."""
