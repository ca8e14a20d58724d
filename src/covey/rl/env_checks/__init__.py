"""Checks that are compiled into a CompiledEnv's functions, where Numba alone would give other results than Python.

Where Python raises, compiled code raises the same error. Where Python has a result that compiled code cannot give, or
where that depends on whether a number is Python's or NumPy's, it raises an `EnvError` that says what to write instead.
"""
