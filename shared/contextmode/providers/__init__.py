"""What providers require of a request, and how they count and cache it. Their rules are in docs/providers.md."""
