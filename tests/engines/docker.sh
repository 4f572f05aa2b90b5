#!/bin/bash
# picket as dockerd's runtime.
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"
# shellcheck source=tests/engines/containers.sh
. "$(dirname "$0")/containers.sh"

TOOLS="dockerd docker containerd"
ENGINE=docker

scenario() {
	mount -t tmpfs tmpfs /etc/docker
	dockerd --add-runtime "picket=$RUNTIME" --default-runtime picket --iptables=false \
		>/var/log/dockerd.log 2>&1 &
	check "dockerd is ready" within 30 e info || { tail /var/log/dockerd.log; return; }
	check_containers || return
	check "top lists the sandbox" holds picket e top web
	check_clean_up
}

engine_main "$@"
