# shellcheck shell=bash
# Podman in Docker's place, as root and without systemd. Its images and containers are kept apart from any others.

export STAND_INS=${STAND_INS:-/var/tmp/sakia-stand-ins}
export CONTAINERS_CONF=$STAND_INS/containers.conf CONTAINERS_STORAGE_CONF=$STAND_INS/storage.conf
export DOCKER_HOST=unix://$STAND_INS/podman.sock
podman_jobs=()

# Usage: start_podman BINARY
start_podman() {
  local files
  files=$(ulimit -Hn)
  mkdir -p "$STAND_INS"
  cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=$files:$files", "nproc=4096:4096"]
log_driver = "k8s-file"
init_path = "$(command -v catatonit)"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
network_config_dir = "$STAND_INS/networks"
END
  cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "overlay"
graphroot = "$STAND_INS/storage"
runroot = "$STAND_INS/run"
END
  deploy/stand-ins/build "$1"
  podman system service --time 0 "$DOCKER_HOST" 2>"$STAND_INS/podman.log" &
  podman_jobs+=($!)
  run_health_checks &
  podman_jobs+=($!)
  until podman --url "$DOCKER_HOST" version >/dev/null 2>&1; do
    kill -0 "${podman_jobs[0]}"
    sleep 0.2
  done
}

stop_podman() {
  [[ ${#podman_jobs[@]} == 0 ]] || kill "${podman_jobs[@]}"
}

# Podman leaves their schedule to systemd.
run_health_checks() {
  local container
  while sleep 3; do
    for container in $(podman ps --quiet --filter health=starting); do
      podman healthcheck run "$container" >/dev/null 2>&1 || true
    done
  done
}

# Usage: build_with_podman PROJECT SERVICE... gives each image the name that compose would, whose builder needs Docker.
build_with_podman() {
  local project=$1 service file
  shift
  for service; do
    file=Dockerfile
    [[ $service != todo ]] || file=examples/todo/Dockerfile
    podman build --quiet --pull-never --network host --file "$file" --tag "docker.io/library/$project-$service" . >/dev/null
  done
}
