"""The LlamaIndex plugin, through the real engines, agents and client."""
