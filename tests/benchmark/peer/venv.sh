# For the peers that are written in Python. It makes $venv, in the user's cache folder, from $here/requirements.txt.
#
# Its Python is PEER_PYTHON (default: python3.12). That should be an optimized build, as in the peers' container images:
# an unoptimized one, such as pyenv builds by default, flatters whatever the peer is compared with.

venv=${XDG_CACHE_HOME:-$HOME/.cache}/harnessd-peers/$(basename "$here")

install_venv() { # The arguments go to pip.
  if ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
    "${PEER_PYTHON:-python3.12}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" -r "$here/requirements.txt"
    cp "$here/requirements.txt" "$venv"
  fi
  "$venv/bin/python" -c 'import sysconfig, sys; sys.exit("--enable-optimizations" not in sysconfig.get_config_var("CONFIG_ARGS"))' ||
    echo "warning: $venv has no optimized Python; remove that folder, and set PEER_PYTHON" >&2
}
