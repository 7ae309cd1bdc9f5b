"""Ids, messages, records, framing and limits. No I/O."""
