version: 1
name: teabreac
description: Synthetic multi-step questions (Trivedi et al., 2022), grouped by their reasoning chain.
obtain: >-
  Run `coat data fetch teabreac`, or unpack the multihop_qa files of TeaBReaC v1.0 from
  https://drive.google.com/file/d/1DLap7BsrwEon6vJQZdtr84Ii5rr2pt8y/view there. To train on the built-in generated
  questions instead, add --gin_file=gin/data/generated.gin.
splits:
  train:
    file: teabreac/teabreac_v1.0_multihop_qa_train.jsonl
    max_context_chars: 1000
  validation: teabreac/teabreac_v1.0_multihop_qa_dev.jsonl
fields:
  input: question_text
  context: context_text
  target: answers_objects
concept: program_modules
concept_is_sequence: true
replace_in_context:
  " -> ": ". "
