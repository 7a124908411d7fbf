"""Hydraulic engines that run users' own models."""
