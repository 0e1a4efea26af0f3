# A training set with as many women as men, and as many high earners as others within each sex.
# In the census 11% of women and 31% of men are high earners, and the model's probabilities still say so.
label: {source: census, value: "income LIKE '>50K%'"}
split: {test: "_file = 'adult.test'"}
stratify:
  rules:
    - {each: [sex, label], share: equal}
tune: {trials: 20}
slices: [sex]
