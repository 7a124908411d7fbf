"""Structured Text programs, their tag maps and their compiler."""
