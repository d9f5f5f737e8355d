# coat study labels --out runs/labels
#
# docs/results.md has its results and its time.
version: 1
description: What fresh labels and CoAT's picking each add to the label learner, on five sets that it never saw.
seeds: [1, 2, 3]
stages:
  short:
    gin_files: gin/label_learner.gin
    # Validated at the end alone, so that every arm is judged after the same updates.
    # Prompts are shorter than the learner's, because picking reads each one many times. None is a close episode,
    # whose rows would be picked already.
    settings:
      mixture_or_task_name: [clinc150, clinc150_domains, hwu64, sib200, go_emotions, go_emotions_sentiment, poem_sentiment]
      rates: [2, 1, 2, 2, 2, 2, 1]
      close_share: 0.0
      batch_size: 4
      microbatch_tokens: null
      train_steps: 80
      decay_steps: 120
      warmup_steps: 5
      eval_period: 80
      save_period: 4  # A save also keeps its prompts, which benchmarks/label_picks.py reads.
      validation_prompts: 7
      k_max: 6
      classes_max: 3
      max_prompt_tokens: 384
untrained: true
arms:
  real: {strategy: info, settings: {label_shares: {real: 1}}}
  fresh: {strategy: info, settings: {label_shares: {fresh: 1}}}
  picked: {strategy: coat, settings: {label_shares: {fresh: 1}, candidates: 16}}
  picked_among_fewer: {strategy: coat, settings: {label_shares: {fresh: 1}, candidates: 8}}
  picked_after_warm_up: {strategy: coat, settings: {label_shares: {fresh: 1}, candidates: 16, pick_after: 40}}
contrasts:
  - [real, untrained]
  - [fresh, untrained]
  - [fresh, real]
  - [picked, fresh]
  - [picked_among_fewer, fresh]
  - [picked_after_warm_up, fresh]
evaluation:
  tasks: new_labels
  limit: 36
  max_target_tokens: 16
