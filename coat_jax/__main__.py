import sys

from coat_jax.cli.main import main

sys.exit(main())
