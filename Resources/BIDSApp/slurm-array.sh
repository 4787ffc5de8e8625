#!/usr/bin/env bash
# UNTESTED on a SLURM cluster. Add the partition and account that yours needs.
#
# Usage: bash slurm-array.sh BIDS_DIRECTORY OUTPUT_DIRECTORY [options of thinslice batch]
# Submits one participant-level task for each subject, and a group-level job that runs when they have all ended.
# `thinslice` must be on the PATH of the compute nodes.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "Usage: bash $0 BIDS_DIRECTORY OUTPUT_DIRECTORY [options of thinslice batch]" >&2
  exit 2
fi
raw_directory=$1
if [ -d "$1/rawbids" ]; then
  raw_directory=$1/rawbids
fi
shopt -s nullglob
subject_directories=("$raw_directory"/sub-*/)
if [ ${#subject_directories[@]} -eq 0 ]; then
  echo "$raw_directory has no sub-* directory." >&2
  exit 1
fi

case ${THINSLICE_LEVEL:-} in
  participant)
    subject=$(basename "${subject_directories[SLURM_ARRAY_TASK_ID]}")
    exec thinslice batch "$1" "$2" participant "${@:3}" --participant_label "$subject"
    ;;
  group)
    exec thinslice batch "$1" "$2" group "${@:3}"
    ;;
  *)
    array_job=$(THINSLICE_LEVEL=participant sbatch --parsable --export=ALL --job-name=thinslice \
      --array="0-$((${#subject_directories[@]} - 1))" --cpus-per-task=4 --mem=8G --time=1:00:00 "$0" "$@")
    THINSLICE_LEVEL=group sbatch --export=ALL --job-name=thinslice-group \
      --dependency="afterany:${array_job%%;*}" --cpus-per-task=1 --mem=4G --time=0:30:00 "$0" "$@"
    ;;
esac
