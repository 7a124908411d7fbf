"""`import`: a plant measured from a run of the engine, and checked against it."""
