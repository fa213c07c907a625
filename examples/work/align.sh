#!/bin/sh
# Pretend to align a sample: align.sh SAMPLE READS. It always exits with 0, as some real tools do.
if [ "$2" -eq 0 ]; then
    echo "ERROR: sample $1 has no reads" >&2
else
    echo "$2 reads; $((80 + $2 % 19)).5% mapped" >&2
fi
echo "alignment of $1"
