"""The Python API. It may run in any Python 3.11 or later, so its core needs only msgpack."""
