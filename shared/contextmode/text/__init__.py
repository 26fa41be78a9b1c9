"""Sentences, search terms, token counts and redaction: plain functions of text."""
