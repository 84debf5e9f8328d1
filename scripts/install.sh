#!/usr/bin/env bash
# Installs what is missing. With `dev`, also what the tests need.
set -euo pipefail
cd "$(dirname "$0")/.."

extra=${1:-}
python=${PYTHON:-python3}
pip=(.venv/bin/python -m pip install --quiet)
packages=(mininet openvswitch-switch ethtool iproute2 iputils-ping procps curl)
[[ $extra != dev ]] || packages+=(
  etcd-server frr pmacct nftables
  busybox dnsmasq-base keepalived tcpdump traceroute slurm-client poppler-utils
  prometheus openssl collectd-core libyajl2 nfdump chromium fonts-dejavu-core
  libvirt-dev pkg-config gcc python3-dev libvirt-daemon libvirt-daemon-driver-qemu qemu-system-x86
)

say() { echo "==> $*" >&2; }

system_packages() {
  local package missing=() root=()
  if ! command -v apt-get >/dev/null; then
    say "No apt-get here. For the emulation, install Mininet, Open vSwitch and ethtool yourself."
    return
  fi
  "$python" -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
  for package in "${packages[@]}"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q ' installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID)); then
    say "Root is needed only to install these system packages: ${missing[*]}"
    if ! sudo -v 2>/dev/null; then
      say "Going on without root: everything will work but the emulation."
      return
    fi
    root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# On Linux, a plain `pip install torch` brings several gigabytes of CUDA.
torch_for_this_machine() {
  if .venv/bin/python -m pip show --quiet torch 2>/dev/null; then
    return
  elif [[ $(uname) != Linux ]] || nvidia-smi -L >/dev/null 2>&1; then
    "${pip[@]}" torch
    return
  fi
  say "No GPU found: installing torch's CPU build"
  local tested=torch==2.13.0+cpu index=${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}
  "${pip[@]}" --no-deps "$tested" 2>/dev/null && return
  "${pip[@]}" --no-deps --index-url "$index" "$tested" 2>/dev/null && return
  # A Python that is newer than the tested torch has only later builds.
  "${pip[@]}" --no-deps --index-url "$index" 'torch>=2.5' && return
  say "Could not get a CPU build of torch for $(.venv/bin/python --version) from $index."
  say "Set TORCH_INDEX to a mirror, or install torch into .venv yourself, and run this again."
  say "For another Python, remove .venv and run: make install PYTHON=python3.12"
  exit 2
}

python_packages() {
  local stamp=.venv/installed${extra:+-$extra}
  [[ ! -e $stamp || setup.cfg -nt $stamp ]] || return 0
  say "Installing xWeaver and Ryu into .venv"
  [[ -x .venv/bin/pip ]] || "$python" -m venv .venv
  "${pip[@]}" 'pip>=25.3'
  # Ryu builds only with an old setuptools. It comes first, so that our ryu-manager replaces its own.
  echo 'setuptools==66.1.1' >.venv/ryu-build.txt
  "${pip[@]}" --build-constraint .venv/ryu-build.txt ryu==4.34 eventlet setuptools
  torch_for_this_machine
  PYTHONWARNINGS=ignore "${pip[@]}" --editable ".${extra:+[$extra]}"
  say "Compiling the planner, once"
  .venv/bin/python -m compileall -q hybrid_dcn models ocs_drivers ryu_apps topologies
  .venv/bin/python -c '
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.flows.policy import FlowPolicy
from topologies import demo_fabric
FlowPolicy(demo_fabric().control).warm_up(Network.of(demo_fabric()))'
  touch .venv/installed "$stamp"
}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  say "xWeaver needs Python 3.11 or newer. Name one like this: make install PYTHON=python3.12"
  exit 2
fi
system_packages
python_packages
