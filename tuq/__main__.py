"""``python -m tuq``, the same as the ``tuq`` command."""

import sys

from tuq.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
