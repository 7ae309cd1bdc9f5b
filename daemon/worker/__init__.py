"""The processes that run attempts. They outlive the daemon and never load trio."""
