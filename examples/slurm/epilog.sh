#!/bin/sh
# EpilogSlurmctld: frees the circuits that prolog.sh asked for.
case "${SLURM_JOB_COMMENT:-}" in ring | all-to-all) ;; *) exit 0 ;; esac
. "$(dirname "$0")/settings.sh"
timeout 10 xweaver withdraw "slurm-$SLURM_JOB_ID"
exit 0
