"""What all kinds of rows share: the `container`, its `ids` and `columns`, `arrays`, `frames` and fingerprint types."""
