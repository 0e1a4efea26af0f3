# Will an active customer buy again within 30 days?
cohort: active
examples: {from: 2011-03-07, to: 2011-11-21, every: 7d}
label: {source: orders, agg: any, where: Quantity > 0, horizon: 30d}
split: {test: 2011-10-03}
stratify:
  rules:
    - {where: "country != 'United Kingdom'", min_share: 25%}
    - {where: label, share: 50%}
features: auto
model: lightgbm
tune: {trials: 60, workers: 3, folds: 3}
slices: [country, "tenure < 30"]
