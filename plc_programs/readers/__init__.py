"""Reads programs as their editors keep them, and gives the compiler Structured Text.

`formats` picks the reader. `plcopen` and `twincat` collect a `Project`. Ladder and block diagrams become
statements through `networks`. Each line of the result remembers its place in the user's file.
"""
