"""This package operates an HTCondor pool, through the pool's own command-line tools.

What HTCondor calls a cluster (ClusterId) is a job here, and each of its procs (ProcId) is a task.
"""
