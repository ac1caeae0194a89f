import sys

from composcope.cli import main

sys.exit(main())
