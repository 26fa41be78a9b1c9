"""Drawing pieces for notebooks, pages and terminals. They know nothing about conversations."""
