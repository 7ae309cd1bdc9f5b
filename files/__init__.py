"""A node's folder, its config and its content-addressed blobs."""
