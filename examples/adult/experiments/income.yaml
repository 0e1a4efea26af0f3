# Who earns more than $50,000 a year? The labels in adult.test end in a full stop.
label: {source: census, value: "income LIKE '>50K%'"}
split: {test: "_file = 'adult.test'"}
slices: [sex, race]
