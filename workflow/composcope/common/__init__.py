"""Small helpers that all other packages use."""
