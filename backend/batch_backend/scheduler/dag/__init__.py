"""This package holds the scheduler's rules for DAGs: the graph, its nodes and its throttles."""
