"""`python -m tensorlens`."""

import sys

from tensorlens.hosts.command.main import main

if __name__ == "__main__":
    sys.exit(main())
