rerun-incomplete: true
# Above this size, an input that was only touched would run its jobs again.
max-checksum-file-size: 100000000
# The jobs are many and small, so solving for the best schedule costs more than it saves.
scheduler: greedy
