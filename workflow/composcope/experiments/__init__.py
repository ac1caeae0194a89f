"""The papers' synthetic experiments. Each returns tables."""
