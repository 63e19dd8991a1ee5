#!/usr/bin/env bash
# Runs Vercel's eve, as published on npm, with the agent in this folder. It needs Node.js 24 on PATH.
#
#   start.sh --install                installs eve in the user's cache folder
#   MODEL_URL=... start.sh --build    builds the agent, which fixes the model's address
#   start.sh PORT FOLDER              serves it on 127.0.0.1, with its SQLite database in FOLDER
#
# The server replaces this shell, so the script's process id is the one to measure and to stop.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
app=${XDG_CACHE_HOME:-$HOME/.cache}/harnessd-peers/eve
mkdir -p "$app" && cd "$app"

# An empty environment keeps API keys away from it.
clean=(env -i PATH="$PATH" HOME="$app" MODEL_URL="${MODEL_URL:-}" NODE_ENV=production
  EVE_TELEMETRY_DISABLED=1 DO_NOT_TRACK=1 EVE_DOCKER_PATH=false)

case ${1:?usage: start.sh PORT FOLDER} in
  --install)
    cp -r "$here/package.json" "$here/agent" .
    npm install --ignore-scripts --no-audit --no-fund --silent
    ;;
  --build) "${clean[@]}" node_modules/.bin/eve build ;;
  *)
    ln -sfn "$2" .eve/.workflow-data
    exec "${clean[@]}" HOST=127.0.0.1 PORT="$1" node .output/server/index.mjs
    ;;
esac
