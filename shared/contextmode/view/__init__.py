"""The log replayed into memory: what modes read from. No I/O."""
