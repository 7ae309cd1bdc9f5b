"""Real daemons under random faults, with a workload whose side effects are counted in a file.

A seed fixes the jobs and the order of the faults. How they interleave is up to the machine.
"""
