"""This package reads what tasks printed: by byte offset, cleaned of control sequences, judged for severity.

An *offset* counts bytes within one stream. A *position* counts bytes across both, in the order in which they
were printed. Stream 0 is stdout and stream 1 is stderr. `layout` describes the files, and `browse.Browser` is
what a viewer calls.
"""
