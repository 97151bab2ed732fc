"""What all kinds of rows share: the `container`, reading `arrays` and `frames`, and fingerprint types."""
