#!/bin/sh
# Prints success, failed or running for the PBS Pro job "$1". It needs the server's job history.
if ! record=$(qstat -x -f "$1" 2>&1); then
  # A server that does not answer has not killed the job.
  case "$record" in
    *"Unknown Job"* | *"job history"*) echo failed ;;
    *) echo running ;;
  esac
elif ! echo "$record" | grep -q "job_state = [FX]"; then
  echo running
elif echo "$record" | grep -q "Exit_status = 0$"; then
  echo success
else
  echo failed
fi
