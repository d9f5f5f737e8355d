"""Pattern-Exploiting Training (Schick and Schütze, 2021): a classifier from a few labels and a task description."""
