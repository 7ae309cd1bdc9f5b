"""Each judge holds the cluster to some promises, and raises Broken the moment that one fails.

They go by what workers and clients did and by the journals' records, never by the core's memory.
"""
