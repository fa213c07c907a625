"""This package holds what the HTCondor and Slurm engines share.

A job on a cluster is of one of two kinds. A *scripted* job runs a script that we wrote (`script`,
task.sh), which keeps a journal for each task. A *native* job is a file of the cluster's own kind, which
is passed on untouched. Each time that a job or some of its tasks is submitted, the cluster gives that
submission an id, here called a *submit id*. The first is the job's id, and each retry adds one.

To follow a poll, read `driver`, then `rows` (what the queue says), `tasks` and `jobs` (what we make of it).
"""
