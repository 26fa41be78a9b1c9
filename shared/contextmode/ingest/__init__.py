"""The write path: analysing messages, appending to the log, and the helpers that work behind it."""
