"""Supply networks, whose pumps interact: the agent and `optimum` each plan one as a whole."""
