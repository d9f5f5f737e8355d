# coat study written_tasks --out runs/written_tasks
#
# As the study `tasks`, but only with answers that are written out, and that seldom recur within a task.
version: 1
description: Whether picking pays where the demonstrations hold no labels.
seeds: [1, 2, 3]
collection:
  train: [36, 39, 102, 442, 645, 670, 671, 1195, 1345, 1562, 1622, 1631, 1728]
  test: [33, 249, 288, 648, 1342, 1358, 1557, 1664]
  max_input_words: 25
  max_target_words: 12
settings:
  pretrained_model: google-t5/t5-small
  lora_rank: 16
  dropout_rate: 0
  k_min: 3
  k_max: 3
  candidates: 8
  one_round: true
  audit_period: 0
  max_prompt_tokens: 256
  max_target_tokens: 16
  batch_size: 8
  microbatch_size: 2
  validation_prompts: 8
stages:
  tuning:
    # Validated at the end alone, so that every arm is judged after the same updates.
    settings: {train_steps: 80, decay_steps: 100, warmup_steps: 5, learning_rate: 3e-3, eval_period: 80, save_period: 20}
arms:
  info: {strategy: info}
  coat: {strategy: coat}
contrasts:
  - [coat, info]  # The main comparison.
evaluation:
  k: 3
  limit: 30
  max_target_tokens: 24
