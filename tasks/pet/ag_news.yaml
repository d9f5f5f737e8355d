version: 1
name: ag_news
description: The topic of a news item (Zhang, Zhao and LeCun, 2015).
obtain: Put train.csv and test.csv of Zhang's ag_news_csv into its ag_news folder.
splits:
  train: ag_news/train.csv
  unlabeled: ag_news/train.csv
  test: ag_news/test.csv
examples: 10
columns: [label, title, description]
texts: {a: title, b: description}
replace: {'\': ' '}
labels: {1: World, 2: Sports, 3: Business, 4: Sci/Tech}
verbalizers:
  - {World: World, Sports: Sports, Business: Business, Sci/Tech: Tech}
patterns:
  - '{mask}: {a} {b}'
  - '{mask} News: {a} {b}'
  - '{a} ({mask}) {b}'
  - '{a} {b} ({mask})'
  - '[ Category: {mask} ] {a} {b}'
  - '{mask} - {a} {b}'
