# Will a driver fail to finish a race in the next 30 days?
label: {source: outcomes, value: dnf, horizon: 30d}
split: {test: 2010-01-01}
features: auto
tune: {metric: auc}
