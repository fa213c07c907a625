"""This module holds the limits on input. Whatever passes one is refused quickly, and the message names it."""

MAX_FILE_BYTES = 16 * 2**20
MAX_NESTING = 32
"""How deep values, macros, includes and brackets may nest."""
MAX_TASKS = 10_000_000
MAX_ITEMS_BYTES = 256 * 2**20
"""The size of the list that gives each task its item."""
MAX_NAME_LENGTH = 128
MAX_AMOUNT = 1e12
"""The largest amount of any quota."""
MAX_SECONDS = 100 * 365 * 86400
MAX_NODES = 200_000
MAX_EDGES = 2_000_000
"""How many dependencies a DAG may have."""
