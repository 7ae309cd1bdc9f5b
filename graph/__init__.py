"""Merging journals into one causal graph, and what can be read from it."""
