from coat_jax.cli.main import run_and_exit

run_and_exit()
