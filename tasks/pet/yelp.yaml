version: 1
name: yelp
description: The stars that a restaurant review gives (Zhang, Zhao and LeCun, 2015).
obtain: Accept Yelp's terms, and put train.csv and test.csv of Zhang's yelp_review_full_csv into its yelp folder.
splits:
  train: yelp/train.csv
  unlabeled: yelp/train.csv
  test: yelp/test.csv
examples: 10
columns: [label, text]
texts: {a: text}
replace: {'\n': ' ', '\': ' '}
labels: {1: 1 star, 2: 2 stars, 3: 3 stars, 4: 4 stars, 5: 5 stars}
verbalizers:
  - {1 star: terrible, 2 stars: bad, 3 stars: okay, 4 stars: good, 5 stars: great}
patterns:
  - 'It was {mask}. {a}'
  - '{a}. All in all, it was {mask}.'
  - 'Just {mask}! || {a}'
  - '{a} || In summary, the restaurant is {mask}.'
