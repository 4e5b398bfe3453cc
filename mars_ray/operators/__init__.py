"""The ways to make a solution. Each is one module with a `propose` function, and its templates beside it."""
