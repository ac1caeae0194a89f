"""Concept spaces, their designs and their splits."""
