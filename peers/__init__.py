"""Trust, discovery, membership and the TLS links between nodes."""
