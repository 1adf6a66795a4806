# Will a flight from New York be late? Real data; see demo_data/README.md.
source: {path: demo_data/flights.csv.gz}
label: late
key: [flight_id]
numeric: ["sched_*", distance, departures_this_hour, temp, dewp, humid, "wind_*", precip, pressure, visib]
categorical: [carrier, origin, dest, weekday]
split: {time: time_hour, valid_from: 2013-10-01, test_from: 2013-11-15}
metrics: {slices: [origin]}
output: ../out/demo
