#!/usr/bin/env bash
# Runs a command as root. With no command, says by its exit status whether an emulation could run.
set -euo pipefail

if (($# == 0)); then
  [[ $(uname) == Linux ]] || exit 1
  ((EUID)) || exit 0
  echo "==> The emulation makes network namespaces, which needs root." >&2
  sudo -v 2>/dev/null && exit 0
  echo "==> Going on without the emulation." >&2
  exit 1
fi
((EUID)) || exec "$@"
# Nothing that root writes should be left in the checkout.
exec sudo env "PATH=$PATH" PYTHONDONTWRITEBYTECODE=1 "PYTEST_ADDOPTS=-p no:cacheprovider" "$@"
