"""The readout for unseen pairs of values, its rivals, and their benchmark."""
