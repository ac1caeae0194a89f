"""Folds, shuffles and intervals: where probes and geometry meet."""
