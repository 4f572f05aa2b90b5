#!/bin/bash
# picket as Podman's runtime.
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"
# shellcheck source=tests/engines/containers.sh
. "$(dirname "$0")/containers.sh"

TOOLS="podman conmon"

scenario() {
	ENGINE="podman --runtime $RUNTIME --cgroup-manager cgroupfs --events-backend file"
	check_containers || return
	check_clean_up
}

engine_main "$@"
