"""This module makes `python -m batch_tui` the same as `batch-tui`."""

import sys

from batch_tui.cli import main

sys.exit(main())
