#!/usr/bin/env bash
# Runs loop.py, which needs DATABASE_URL and MODEL_URL. Before that, `start.sh --install` builds its virtual environment.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
source "$here/../venv.sh"
if [[ ${1:-} == --install ]]; then install_venv; else exec "$venv/bin/python" -B "$here/loop.py"; fi
