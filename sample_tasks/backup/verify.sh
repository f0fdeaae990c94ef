#!/bin/sh
# @task "Verify both copies"
# @group Backup
# @needs upload-a, upload-b
# @input archive
# @input copy_a
# @input copy_b
set -eu
cmp "$INPUT_ARCHIVE" "$INPUT_COPY_A"
cmp "$INPUT_ARCHIVE" "$INPUT_COPY_B"
echo "result.verified=true" >>"${TASK_REPORT:-/dev/stdout}"
