"""Byway spreads work over a few machines and recovers the graph of what happened."""
