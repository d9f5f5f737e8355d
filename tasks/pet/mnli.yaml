version: 1
name: mnli
description: Whether a premise contradicts or implies a hypothesis (Williams, Nangia and Bowman, 2018).
obtain: Put train.tsv and dev_matched.tsv of GLUE's MNLI into its mnli folder.
splits:
  train: mnli/train.tsv
  unlabeled: mnli/train.tsv
  test: mnli/dev_matched.tsv
examples: 10
texts: {a: sentence1, b: sentence2}
label: gold_label
verbalizers:
  - {contradiction: Wrong, entailment: Right, neutral: Maybe}
  - {contradiction: 'No', entailment: 'Yes', neutral: Maybe}
patterns:
  - '"{a:no_end_punctuation}" ? || {mask}, "{b}"'
  - '{a:no_end_punctuation}? || {mask}, {b}'
