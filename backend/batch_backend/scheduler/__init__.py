"""This package is the scheduler: it turns events into decisions.

It reads no clock, disk, process or socket. The time and the machine's capacity arrive with each event, and it
asks an `Archive` for whatever it no longer keeps in memory. "Rule N" in a docstring refers to
docs/scheduling.md.

Start with `core.Scheduler`, then `entities` (jobs, tasks, attempts), `messages` (what goes in and comes out)
and `phases` (how a task may move).
"""
