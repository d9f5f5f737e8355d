# coat study tasks --out runs/tasks
#
# It reads Natural-Instructions from COAT_DATA_DIR: coat data fetch natural_instructions
# docs/results.md has its results and its time.
version: 1
description: What each rule teaches T5 small about kinds of tasks that it never saw, with and without near copies.
seeds: [1, 2, 3]
collection:
  train: [
    20, 50, 242,  # Answerability
    102, 1631, 1728,  # Data to text
    36, 645,  # Keyword tagging
    39,  # Overlap extraction
    442, 670, 671, 1195, 1345, 1562, 1622,  # Question rewriting
    190, 199, 640, 641, 738, 890, 935, 970, 1516, 1529, 1554, 1612,  # Textual entailment
    1152, 1153, 1154, 1155, 1156, 1157, 1158, 1159,  # Word analogy
  ]
  test: [
    391, 392, 827, 828, 1393,  # Cause and effect
    33, 249, 648, 1390, 1391, 1664,  # Coreference
    879, 880, 1531,  # Dialogue acts
    1557,  # Grammar
    288, 1342, 1358,  # Titles
  ]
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
untrained: true
arms:
  random: {strategy: random}
  info: {strategy: info}
  coat: {strategy: coat}
  contrastive: {strategy: contrastive}
  info_with_copies: {strategy: info, near_copies: true}
  coat_with_copies: {strategy: coat, near_copies: true}
control: [info, random]
contrasts:
  - [coat, info]  # The main comparison without near copies.
  - [coat_with_copies, info_with_copies]  # The main comparison with them.
  - [info, random]
  - [info_with_copies, random]
  - [info_with_copies, info]
  - [contrastive, info]
  - [info, untrained]
evaluation:
  k: 3
  limit: 30
  max_target_tokens: 24
