"""Turn a SWMM model into a plant and an inflow log."""
