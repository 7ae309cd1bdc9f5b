"""Borrowing machines from Slurm and Ray: the sponsor's side, the job, and the borrowed node's."""
