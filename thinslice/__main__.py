"""Run the command as `python -m thinslice`, or as `python PATH/thinslice` where the package is not installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if not __package__:
        sys.path[0] = str(Path(__file__).resolve().parents[1])  # the package's own modules would shadow others
    from thinslice.cli import main

    sys.exit(main())
