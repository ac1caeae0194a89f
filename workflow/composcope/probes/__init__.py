"""Linear readouts: one softmax head a concept."""
