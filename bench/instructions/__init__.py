"""The trials of compare_instructions.py. Their operands are the same on every machine."""
