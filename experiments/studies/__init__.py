"""The papers' studies. Run one with `python -m experiments.studies NAME`."""
