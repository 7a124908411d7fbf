"""Studies of a fleet: plants x controllers x inflows x faults x seeds, on local cores or a Dask cluster."""
