"""The two papers' synthetic experiments."""
