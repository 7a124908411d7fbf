"""A twin of a tank and pump network."""
