#!/usr/bin/env bash
# Runs loop.py, which needs DATABASE_URL and MODEL_URL. `start.sh --install` only builds its virtual
# environment, with PEER_PYTHON (default: python3.12). That should be an optimized build, as for Aegra.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/harnessd-peers/dbos

if ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
  "${PEER_PYTHON:-python3.12}" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$venv"
fi
[[ ${1:-} == --install ]] || exec "$venv/bin/python" -B "$here/loop.py"
