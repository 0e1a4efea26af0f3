# A streaming service. `stratagem demo` generates its events into data/.
name: streaming
schedule: "0 2 * * *"

sources:
  signups:  {path: data/signups/*.parquet, user: user, time: time}
  plays:    {path: data/plays/*.parquet, user: user, time: time}
  searches: {path: data/searches/*.parquet, user: user, time: time}

# What rules and slices may say about a member on a day.
attributes:
  country:   {source: signups, agg: last, of: country}
  tenure:    {source: signups, agg: days_since_first}
  plays_14d: {source: plays, agg: count, window: 14d}

cohorts:
  active:
    where: plays_14d > 0
  # A weighted sample of the same members, in which no country drowns out the others.
  worldwide:
    where: plays_14d > 0
    rules:
      - {where: "country = 'US'", max_share: 25%}

# This applies only on Spark. On data this small, Java's quick compiler alone saves a third of Spark's time.
# Remove it for large data.
spark:
  spark.driver.extraJavaOptions: -XX:+UseParallelGC -XX:TieredStopAtLevel=1
