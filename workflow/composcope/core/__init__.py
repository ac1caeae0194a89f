"""Labels, sums over rows, probes, folds and intervals."""
