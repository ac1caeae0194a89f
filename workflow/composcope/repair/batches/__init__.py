"""Reading a target in a batch that training never saw: a new person, site, plate or day."""
