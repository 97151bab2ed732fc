"""Two dendrograms, compared at every cut."""
