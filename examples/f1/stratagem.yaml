name: f1

sources:
  # Tables with no user are not captured. They are inputs to the queries below.
  races:            {path: "${STRATAGEM_DATA}/f1/races.csv"}
  race_results:     {path: "${STRATAGEM_DATA}/f1/results.csv"}
  race_qualifying:  {path: "${STRATAGEM_DATA}/f1/qualifying.csv"}
  driver_standings: {path: "${STRATAGEM_DATA}/f1/driver_standings.csv"}

  # Examples are at midnight, so they see a race from the day after it.
  results:
    sql: >
      SELECT driverId, date, constructorId, grid, position, positionText, positionOrder, points, laps, statusId
      FROM race_results JOIN races USING (raceId)
    user: driverId
    time: date
  qualifying:
    sql: SELECT driverId, date, position FROM race_qualifying JOIN races USING (raceId)
    user: driverId
    time: date
  standings:
    sql: SELECT driverId, date, points, position, wins FROM driver_standings JOIN races USING (raceId)
    user: driverId
    time: date

  outcomes:
    path: ${STRATAGEM_DATA}/f1/dnf_labels.csv
    user: driverId
    time: cutoff
    quiet: 20000d              # the labels end years before the results do
