version: 1
name: generated
description: Short generated questions in TeaBReaC's schema, grouped by their reasoning chain.
splits:
  train:
    generated: 27000
    generator: &short {chain_count: 90, max_facts: 10, spare: 0}
  validation:
    generated: 900
    generator: *short
concept: program_modules
concept_is_sequence: true
replace_in_context:
  " -> ": ". "
