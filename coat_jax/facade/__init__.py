"""What `import coat_jax` offers: a call for each job, and a classifier."""
