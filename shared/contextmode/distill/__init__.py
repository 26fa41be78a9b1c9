"""What is worth keeping from a conversation: constraints, facts and summaries. No I/O."""
