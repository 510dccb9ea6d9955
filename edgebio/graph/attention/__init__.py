"""Find POC attention by what it computes. `find.py` is the pass, and `blocks.py` its record."""
