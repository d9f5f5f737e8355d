version: 1
name: yahoo
description: The topic of a question and its best answer (Zhang, Zhao and LeCun, 2015).
obtain: Accept Yahoo's terms, and put train.csv and test.csv of Zhang's yahoo_answers_csv into its yahoo folder.
splits:
  train: yahoo/train.csv
  unlabeled: yahoo/train.csv
  test: yahoo/test.csv
examples: 10
columns: [label, question_title, question_content, best_answer]
texts: {a: [question_title, question_content], b: best_answer}
replace: {'\n': ' ', '\': ' '}
labels: {1: Society, 2: Science, 3: Health, 4: Education, 5: Computer, 6: Sports, 7: Business, 8: Entertainment,
         9: Relationship, 10: Politics}
verbalizers:
  - {Society: Society, Science: Science, Health: Health, Education: Education, Computer: Computer, Sports: Sports,
     Business: Business, Entertainment: Entertainment, Relationship: Relationship, Politics: Politics}
patterns:
  - '{mask}: {a} {b}'
  - '{mask} Question: {a} {b}'
  - '{a} ({mask}) {b}'
  - '{a} {b} ({mask})'
  - '[ Category: {mask} ] {a} {b}'
  - '{mask} - {a} {b}'
