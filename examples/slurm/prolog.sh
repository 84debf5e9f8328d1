#!/bin/sh
# PrologSlurmctld: announces each job that was submitted with --comment=ring or --comment=all-to-all.
case "${SLURM_JOB_COMMENT:-}" in ring | all-to-all) ;; *) exit 0 ;; esac
. "$(dirname "$0")/settings.sh"
scontrol show hostnames "$SLURM_JOB_NODELIST" |
  timeout 10 xargs xweaver announce --seconds 86400 -- "slurm-$SLURM_JOB_ID" "$SLURM_JOB_COMMENT"
exit 0 # Slurm requeues a job whose prolog fails, and it can run unannounced
