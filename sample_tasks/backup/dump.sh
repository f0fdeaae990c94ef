#!/bin/sh
# @task "Dump the data"
# @group Backup
# @schedule 0 2 * * *
set -eu
folder=${XDG_CACHE_HOME:-$HOME/.cache}/scriptrunner-samples/backup
day=$(echo "${TASK_SCHEDULED_FOR:-$(date +%F)}" | cut -c1-10)
mkdir -p "$folder"
seq 10000 >"$folder/$day.txt" # In place of pg_dump.
echo "result.dump=$folder/$day.txt" >>"${TASK_REPORT:-/dev/stdout}"
