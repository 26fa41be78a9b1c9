"""The write path: analysing messages, and turning them into the events of one transaction."""
