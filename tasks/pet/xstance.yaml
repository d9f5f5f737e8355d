version: 1
name: xstance
description: Whether a German, French or Italian comment favours a political question (Vamvas and Sennrich, 2020).
obtain: Unpack the data of https://github.com/ZurichNLP/xstance into its xstance folder.
splits:
  train: [xstance/train.jsonl, xstance/valid.jsonl]
  unlabeled: [xstance/train.jsonl, xstance/valid.jsonl]
  test:
    file: [xstance/test.jsonl, xstance/test_it.jsonl]
    # Intra-target: new comments on the questions of the training set.
    where: {test_set: [new_comments_defr, new_comments_it]}
examples: 1000
texts: {a: question, b: comment}
group: language
verbalizers:
  - {FAVOR: Ja, AGAINST: Nein}
  - {FAVOR: 'Yes', AGAINST: 'No'}
  - {FAVOR: Oui, AGAINST: Non}
patterns:
  - '"{a}" || {mask}. "{b}"'
  - '{a} || {mask}. {b}'
