"""One reader a source. Each gives images and a label table."""
