# Slurm runs its scripts with almost no environment, so say here where things are.
export PATH="${PATH:-/usr/bin:/bin}:/opt/xweaver/.venv/bin"
export XWEAVER_API="${XWEAVER_API:-http://127.0.0.1:8080}"
export XWEAVER_TOKEN_FILE="${XWEAVER_TOKEN_FILE:-/etc/slurm/xweaver-token}" # from `xweaver token --scope announce`
