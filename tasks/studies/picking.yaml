# coat study questions.csv --model google/flan-t5-small --out runs/picking
#
# A data file in place of a study's name stands for this study with that --data.
version: 1
description: Whether picking the hardest demonstrations pays on your own data.
seeds: [1, 2, 3]
stages:
  tuning: {settings: {fit_to_data: true}}
arms:
  info: {strategy: info}
  coat: {strategy: coat}
evaluation:
  held_out: true
