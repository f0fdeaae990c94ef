#!/bin/sh
# @task "Clean up"
# @group Backup
# @finally dump
# @input dump=
# @input archive=
# @input verified:bool=false
set -eu
rm -f "$INPUT_DUMP"
# Until both copies are verified, the archive stays, so that a failed upload can be run again.
if [ "$INPUT_VERIFIED" = true ]; then rm -f "$INPUT_ARCHIVE"; fi
