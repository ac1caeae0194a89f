"""Readers of data sets, and the one check of what a user passes."""
