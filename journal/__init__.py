"""The SQLite journal and its migrations."""
