#!/bin/bash
# picket as the runtime of an ordinary user's Podman, which has no cgroups in version 1.
# shellcheck disable=SC2317 # checks are called by name
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"
# shellcheck source=tests/engines/containers.sh
. "$(dirname "$0")/containers.sh"

TOOLS="podman conmon newuidmap slirp4netns setpriv"

scenario() {
	check "a user is made" add_user || return
	ENGINE="env HOME=$WORK/home XDG_RUNTIME_DIR=/run/user TMPDIR=/run/user"
	ENGINE+=" setpriv --reuid $USER_ID --regid $USER_ID --clear-groups"
	ENGINE+=" podman --runtime $WORK/runtime --cgroup-manager cgroupfs --events-backend file"
	# Else cp may not enter the stand-in's pid namespace. The guest gets its own all the same.
	SERVER_FLAGS=(--pid host)
	check_containers || return
	check "keep-id maps the user" prints $USER_ID e run --rm --userns keep-id $IMAGE id -u
	check_clean_up
}

engine_main "$@"
