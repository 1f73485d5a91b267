import sys

from unioda.cli import main

sys.exit(main())
