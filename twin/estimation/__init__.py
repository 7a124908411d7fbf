"""What a station's levels and pump states tell of its inflow, capacities and switch levels."""
