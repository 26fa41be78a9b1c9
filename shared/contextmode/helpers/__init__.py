"""The optional `llm`, `embedder` and `reranker`. None of them can fail a turn or lose data."""
