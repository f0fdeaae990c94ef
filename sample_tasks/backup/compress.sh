#!/bin/sh
# @task "Compress the dump"
# @group Backup
# @after dump
# @input dump  The file to compress
set -eu
gzip -c "$INPUT_DUMP" >"$INPUT_DUMP.gz"
echo "result.archive=$INPUT_DUMP.gz" >>"${TASK_REPORT:-/dev/stdout}"
