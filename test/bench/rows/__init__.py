"""The rows of the benchmark. The first line of a function's docstring is its title."""
