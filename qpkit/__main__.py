"""`python -m qpkit` is the `qpkit` command."""

import sys

from qpkit.cli import main

if __name__ == "__main__":
    sys.exit(main())
