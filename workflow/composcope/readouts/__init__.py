"""Readouts for pairs of values that training never showed, and how to score them."""
