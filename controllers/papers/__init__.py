"""The agents of the two studies: Q-learning, the actor-critic and their vote."""
