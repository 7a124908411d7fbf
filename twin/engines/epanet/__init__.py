"""EPANET: a model made ready to run, and its solver."""
