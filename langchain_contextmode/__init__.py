"""contextmode for LangChain."""
