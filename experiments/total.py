"""Which definition of total uncertainty gives the best intervals and sets."""

import sys

from tuq.cli.main import main

sys.exit(main(["total", *sys.argv[1:]]))
