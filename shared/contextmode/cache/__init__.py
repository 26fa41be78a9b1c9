"""The sessions that this process keeps in memory, and how they stay in step with the store."""
