#!/bin/sh
# Prints the figures of docs/simulation.md, given the folder that holds the three traces.
# SLUICE names the program, if it is not on PATH.
set -eu

[ $# -eq 1 ] || { echo "usage: $0 FOLDER_OF_TRACES" >&2; exit 2; }
traces=$1
here=$(dirname "$0")

simulate() {
    printf '\n== %s\n\n' "$1"
    shift
    "${SLUICE:-sluice}" simulate "$@"
}

simulate "KTH: first in, first out; backfill; learned run times" "$traces/KTH-SP2-1996-2.1-cln.swf.gz" \
    --config "$here/kth-fifo" --config "$here/kth-backfill" --config "$here/kth-learned"
simulate "ThetaGPU: backfill; learned run times" "$traces/thetagpu-2023.csv.gz" \
    --config "$here/theta-backfill" --config "$here/theta-learned"
simulate "Philly: first fit; packing" "$traces/philly-2017.csv.gz" \
    --config "$here/philly-first-fit" --config "$here/philly-pack"
simulate "Philly: three busy teams with shares 100:50:10, runs cut at a day" "$traces/philly-2017.csv.gz" \
    --config "$here/philly-shares" --accounts "$here/philly-shares/accounts.cfg" \
    --deal large,medium,small --backlog 20
simulate "Philly: the same, with whole runs" "$traces/philly-2017.csv.gz" \
    --config "$here/philly-shares-uncut" --accounts "$here/philly-shares/accounts.cfg" \
    --deal large,medium,small --backlog 50
