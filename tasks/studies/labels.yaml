# coat study labels --out runs/labels
#
# docs/study.md has its results and its time.
version: 1
description: What fresh labels and CoAT's picking each add to the label learner, on five sets that it never saw.
seeds: [1, 2, 3]
stages:
  short:
    gin_files: gin/label_learner.gin
    # Validated at the end alone, so that every arm is judged after the same updates.
    settings: {train_steps: 120, decay_steps: 120, batch_size: 4, eval_period: 120, save_period: 40, validation_prompts: 14}
untrained: true
arms:
  real: {strategy: info, settings: {label_shares: {real: 1}}}
  fresh: {strategy: info, settings: {label_shares: {fresh: 1}}}
  picked: {strategy: coat, settings: {label_shares: {fresh: 1}, candidates: 20}}
  picked_among_fewer: {strategy: coat, settings: {label_shares: {fresh: 1}, candidates: 9}}
  picked_after_warm_up: {strategy: coat, settings: {label_shares: {fresh: 1}, candidates: 20, pick_after: 80}}
contrasts:
  - [real, untrained]
  - [fresh, untrained]
  - [fresh, real]
  - [picked, fresh]
  - [picked_among_fewer, fresh]
  - [picked_after_warm_up, fresh]
evaluation:
  tasks: new_labels
  limit: 80
  max_target_tokens: 16
