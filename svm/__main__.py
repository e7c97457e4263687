"""`python -m svm` is the `svm` command."""

import sys

from svm.cli import main

if __name__ == "__main__":
    sys.exit(main())
