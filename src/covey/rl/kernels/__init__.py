"""The compiled numerical code. Importing one of these modules loads Numba."""
