"""Ready rows for the verdict and the readouts: units, wild rows, copies and rare values."""
