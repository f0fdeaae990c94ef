#!/bin/sh
# @task "Upload to site B"
# @group Backup
# @after compress
# @input archive  The file to upload
set -eu
site=$(dirname "$INPUT_ARCHIVE")/site-b
mkdir -p "$site"
cp "$INPUT_ARCHIVE" "$site" # In place of rsync.
echo "result.copy_b=$site/$(basename "$INPUT_ARCHIVE")" >>"${TASK_REPORT:-/dev/stdout}"
