# coat study paper --out runs/study --gin_file gin/hardware/a100.gin
#
# Each run takes days on one A100: see `coat plan`, and spread them over machines with --only.
version: 1
description: The paper's Tk-QA, Tk-random, Tk-info and Tk-CoAT from mT5-large, on all of its evaluation tasks.
seeds: [1, 2, 3]
stages:
  stage1: {gin_files: coat_jax/recipes/coat_stage1.gin}
  stage2: {gin_files: coat_jax/recipes/coat_stage2.gin}
arms:
  qa: {strategy: random, stages: stage2}
  random: {strategy: random}
  info: {strategy: info}
  coat: {strategy: coat}
evaluation:
  tasks: paper
  k: 3
