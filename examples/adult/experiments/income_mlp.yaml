# The same label, with a neural network. Only its penalty is searched.
label: {source: census, value: "income LIKE '>50K%'"}
split: {test: "_file = 'adult.test'"}
model: {kind: mlp, params: {hidden: [100, 70, 50, 20], activation: relu}}
tune: {trials: 6}
slices: [sex, race]
