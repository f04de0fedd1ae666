import sys

from playfield_cli.main import main

sys.exit(main())
