"""The runner is the process that spawns tasks, keeps their output and journals what they did.

It uses the standard library alone and decides nothing, so that it has little reason to die, and it
outlives the daemon for as long as any task does. Start reading at `service.Runner`.
"""
