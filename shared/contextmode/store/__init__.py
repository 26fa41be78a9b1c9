"""Persistence on SQLAlchemy Core. SQLite and PostgreSQL run the same statements."""
