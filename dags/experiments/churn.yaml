# Which active members will play nothing in the next two weeks?
cohort: active
examples: {from: -126d, to: -14d, every: 7d}    # counted back from the latest day captured
label: {source: plays, agg: none, horizon: 14d}
split: {test: -28d}

# Small countries and new members are few, and they leave for other reasons than the rest.
stratify:
  size: 6000
  rules:
    - {name: small countries, where: "country IN ('IS', 'NO', 'NZ')", min_share: 25%}
    - {name: new members, where: tenure < 30, min_share: 25%}

features:
  home_country:    {source: signups, agg: last, of: country}
  plan:            {source: signups, agg: last, of: plan}
  days_a_member:   {source: signups, agg: days_since_first}
  days_since_play: {source: plays, agg: days_since_last}
  play_count:      {source: plays, agg: count, window: [7d, 28d]}
  mean_minutes:    {source: plays, agg: mean, of: minutes, window: 28d}
  genres:          {source: plays, agg: count_distinct, of: genre, window: 28d}
  search_count:    {source: searches, agg: count, window: [7d, 28d]}

model: lightgbm
tune: {trials: 30, workers: 3, folds: 3}
slices: ["country IN ('IS', 'NO', 'NZ')", "tenure < 30"]

# Score every active member each day. Once a second model has passed the gate, it scores a tenth of them.
score: {challenger: 10%}
