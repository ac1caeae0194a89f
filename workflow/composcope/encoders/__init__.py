"""One small class a backend. Only this package imports torch."""
