"""Controllers: level switches, learned agents, the vote, the guard and the optimum."""
