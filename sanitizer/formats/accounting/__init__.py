"""Accounts for every listed file: it is read, known to be irrelevant, or counted as unread."""
