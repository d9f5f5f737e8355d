version: 1
name: generated
description: Short generated questions in TeaBReaC's schema, by reasoning chain. The test split's chains are unseen.
splits:
  train:
    generated: 27000
    generator: &trained {chain_count: 120, max_facts: 10, spare: 0, part: train}
  validation:
    generated: 900
    generator: *trained
  test:
    generated: 450
    generator: {chain_count: 120, max_facts: 10, spare: 0, part: test}
concept: program_modules
concept_is_sequence: true
replace_in_context:
  " -> ": ". "
