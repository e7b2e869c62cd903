#!/usr/bin/env bash
# Line coverage for each top-level folder, from the profiles in build-asan/coverage. Fails if the
# folders that read untrusted bytes are under 90%.
set -euo pipefail
cd "$(dirname "$0")/../build-asan"
root=$(dirname "$(pwd -P)")

options=(bin/auxreel -object=bin/auxreeld -instr-profile=coverage/all.profdata
  "-ignore-filename-regex=^(/usr/include|$root/(tests|build[^/]*))/")
for program in tests/*_test; do options+=("-object=$program"); done
llvm-profdata-22 merge -sparse coverage/*.profraw -o coverage/all.profdata
llvm-cov-22 show "${options[@]}" -format=html -output-dir=coverage/html
llvm-cov-22 export "${options[@]}" -format=lcov -skip-functions -skip-branches >coverage/all.lcov

echo "Each line: build-asan/coverage/html/index.html"
awk -F '[:,]' -v root="$root" '
  $1 == "SF" { split(substr($0, length(root) + 5), parts, "/"); folder = parts[1] }
  $1 == "DA" { lines[folder]++; run[folder] += $3 > 0 }
  END {
    for (folder in lines) {
      share = 100 * run[folder] / lines[folder]
      printf "%-13s %5.1f%% of %d lines\n", folder, share, lines[folder] | "sort"
      if (share < 90 && folder ~ /^(decoder|proto)$/) low = 1
    }
    exit low
  }' coverage/all.lcov
