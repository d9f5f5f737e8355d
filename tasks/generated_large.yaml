version: 1
name: generated_large
description: Generated questions over 1,000 reasoning chains. Those of the test split occur in no other.
splits:
  train:
    generated: 400000
    generator: &trained {chain_count: 1000, part: train}
  validation:
    generated: 4000
    generator: *trained
  test:
    generated: 4000
    generator: {chain_count: 1000, part: test}
concept: program_modules
concept_is_sequence: true
replace_in_context:
  " -> ": ". "
