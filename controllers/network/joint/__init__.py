"""A plan for a whole drainage network, with all its flows known in advance. `optimum` runs it."""
