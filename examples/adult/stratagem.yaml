name: adult

sources:
  census:
    path: ["${STRATAGEM_DATA}/adult/adult.data", "${STRATAGEM_DATA}/adult/adult.test"]
    columns: [age, workclass, fnlwgt, education, education_num, marital_status, occupation, relationship,
              race, sex, capital_gain, capital_loss, hours_per_week, native_country, income]
    nulls: ["?"]
    csv: {comment: "|"}
