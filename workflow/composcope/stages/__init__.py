"""One thin entry point a rule: read, call the library, write."""
