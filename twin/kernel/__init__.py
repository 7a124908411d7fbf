"""The compiled twin. Its state is tables of named records, which it reaches by address."""
