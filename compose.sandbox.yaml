# Lets a `sandbox` backend run. docs/deploying.md says what each setting gives up.
#
#   docker compose -f compose.yaml -f compose.sandbox.yaml up --build
#
# The nodes keep compose.yaml's `cap_drop` and `no-new-privileges`, and the image's user.
# The old `docker-compose` 1.29 cannot start this file.

x-sandbox: &sandbox
  build: {context: ., target: sandbox}
  # Give the backend `root_dir: /data/workspaces`.
  volumes: ["workspaces:/data/workspaces"]
  security_opt:
    # Docker's own profile forbids new namespaces and mounts.
    - seccomp=./deploy/seccomp.json
    # The kernel mounts no new /proc while parts of the container's are covered.
    # This uncovers paths such as /proc/keys and /sys/firmware.
    - systempaths=unconfined
    # Docker's AppArmor profile forbids mounts. This does nothing on a host without AppArmor.
    # It rests on reading that profile, and has not been tried on a host that has it.
    - apparmor=unconfined

services:
  harnessd: *sandbox
  harnessd-2: *sandbox

volumes:
  workspaces:
