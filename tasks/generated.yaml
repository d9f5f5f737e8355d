version: 1
name: generated
description: Built-in generated questions in TeaBReaC's schema, grouped by their reasoning chain.
splits:
  train:
    generated: 45000
  validation:
    generated: 900
concept: program_modules
concept_is_sequence: true
replace_in_context:
  " -> ": ". "
