# @package _global_
# The detector's false alarms, without and with sensor noise.
episodes: 200
methods: [detector]
faults: [clean, sensor_noise]
