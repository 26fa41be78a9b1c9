"""contextmode decides what a model sees."""
