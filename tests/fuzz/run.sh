#!/usr/bin/env bash
# usage: run.sh TARGET SECONDS [libFuzzer options]
# Fuzzes a target that is built already. It goes on from the inputs that earlier runs kept.
set -euo pipefail
cd "$(dirname "$0")/../../build-asan"

if [[ $1 == perfdata ]]; then
  # libtraceevent leaks a token of many a damaged format. Other leaks are still found, at the end.
  echo leak:libtraceevent >leaks.txt
  export LSAN_OPTIONS=suppressions=leaks.txt
  set -- "$@" -detect_leaks=0
fi

mkdir -p "fuzz/$1"
exec "tests/fuzz/$1" "fuzz/$1" --seeds="fuzz/$1" -artifact_prefix="$PWD/fuzz/$1-" \
  -max_total_time="$2" -timeout=20 -rss_limit_mb=4096 -print_final_stats=1 "${@:3}"
