"""Tables and pictures in, one HTML page out."""
