"""contextmode for LlamaIndex."""
