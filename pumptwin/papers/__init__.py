"""The experiments of the thesis and of the poster."""
