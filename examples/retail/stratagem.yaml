name: retail
timezone: Europe/London
schedule: "0 2 * * *"

sources:
  orders:
    path: ${STRATAGEM_DATA}/online_retail/*.csv.gz
    user: CustomerID
    time: InvoiceDate

attributes:
  country:    {source: orders, agg: last, of: Country}
  tenure:     {source: orders, agg: days_since_first}
  orders_90d: {source: orders, agg: count_distinct, of: InvoiceNo, window: 90d}

cohorts:
  active:
    where: orders_90d > 0
  worldwide:
    where: orders_90d > 0
    rules:
      - {where: "country = 'United Kingdom'", max_share: 70%}
