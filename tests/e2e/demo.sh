#!/usr/bin/env bash
# usage: demo.sh [BIN_DIR]
# Starts a daemon, and shows a client receiving the calls and returns of sqlite3 while it runs.
set -euo pipefail
bin=$(readlink -f "${1:-$(dirname "$(readlink -f "$0")")/../../build/bin}")
work=$(mktemp -d)
export PATH=$bin:$PATH AUXREEL_SOCKET=$work/socket
started=()
finish() {
  kill "${started[@]}" 2>/dev/null || true
  wait
  rm -rf "$work"
}
trap finish EXIT

# await WHAT COMMAND...
await() {
  for _ in {1..1200}; do
    "${@:2}" && return
    sleep 0.1
  done
  echo "The demo gave up waiting for $1." >&2
  cat "$work"/*.log >&2
  exit 1
}
listening() { auxreel status >/dev/null 2>&1; }
subscribed() { auxreel status --format json | grep -q '"subscribers":\[{.*"samples"'; }
running() { subscribed && auxreel status | grep -q ' running '; }

# sqlite3 takes its statements from a FIFO, so it runs until we close that.
mkfifo "$work/statements"
program=("$(command -v sqlite3)" :memory: ".output /dev/null" ".read $work/statements")
if auxreel capture -e intel_pt//u -o /dev/null -- true 2>"$work/probe"; then
  echo "Tracing sqlite3 with this machine's Intel PT."
  touch "$work/config.toml"
  "${program[@]}" &
  started+=($!)
  recording=(-p $! -e intel_pt//u --itrace=cre)
else
  echo "Tracing sqlite3 under the emulator, which writes true Intel PT packets with simulated times."
  echo "The hardware is not used because: $(head -n 1 "$work/probe" | sed 's/^auxreel: //')"
  cat >"$work/config.toml" <<END
[daemon]
emulate_user = $(id -u)  # Who can read the FIFO.
[recording.demo]
emulate = [$(printf '"%s", ' "${program[@]}")]
itrace = "cre"
start = "on-subscribe"
END
  recording=(demo)
fi

auxreeld --config "$work/config.toml" 2>"$work/daemon.log" &
started+=($!)
await "the daemon" listening

client=(auxreel stream "${recording[@]}" --symbol sqlite3_step)
printf '\n$ %s\n' "${client[*]}"
"${client[@]}" >"$work/events" 2>"$work/client.log" &
client_pid=$!
started+=("$client_pid")
await "the recording" running

shown=0
returned() { tail -n +$((shown + 1)) "$work/events" | grep -q 'return.*=>.*/sqlite3)$'; }
shorten() { sed -E 's/ +1 +branches: +/ /; s/ +[0-9a-f]{6,} /  /g; s/ \(\/[^)]*\)//g; s/^ +/  /; s/ call /&  /'; }
exec 3<>"$work/statements"
for statement in 'create table t(x);' 'insert into t values (1), (2);' 'delete from t;'; do
  printf '\nsqlite> %s\n' "$statement"
  echo "$statement" >&3
  await "the calls of that statement" returned
  count=$(wc -l <"$work/events")
  sed -n "$((shown + 1)),+5p" "$work/events" | shorten
  echo "  … and $((count - shown - 6)) more"
  shown=$count
done

printf '\nsqlite3 is still running, and waits for its next statement.\n\n$ auxreel status\n'
auxreel status
exec 3>&-
wait "$client_pid"
printf '\nsqlite3 has exited, and with it the stream.\n%s\n' "$(tail -n 1 "$work/client.log")"

cat <<END

To try next, with $bin on your PATH:
  auxreel doctor                                            what this host can record
  auxreel capture --emulate -- sqlite3 :memory: 'select 1'  trace a command into perf.data
  auxreel report perf.data                                  its functions by time
  auxreel decode perf.data --itrace=cr | less               every call and return
  auxreel export perf.data --format flamegraph -o flame.svg
docs/recipes.md goes on from there.
END
