"""Finding the earlier text that bears on a question. No I/O."""
