#!/bin/sh
# @task "Report disk use"
# @schedule every 10s
set -eu

used=$(du -sk "$SCRATCH" | cut -f1)
full=$(df -Pk "$SCRATCH" | awk 'NR == 2 { print $5 }')
echo "$SCRATCH holds $used kB; its disk is $full full"
