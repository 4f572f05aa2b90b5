#!/bin/bash
# picket as Podman's runtime.
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"
# shellcheck source=tests/engines/containers.sh
. "$(dirname "$0")/containers.sh"

TOOLS="podman conmon criu" # Podman asks CRIU for its version, whatever the runtime

shares_a_pod() {
	e pod create --name pair --infra-image $IMAGE --infra-command 'sleep 1000' &&
		e run -d --pod pair $IMAGE sh -c 'echo beside >/index.html; httpd -f' &&
		within 10 prints beside e run --rm --pod pair $IMAGE wget -qO- http://127.0.0.1/ &&
		e pod rm -f -t 0 pair
}

checkpoints() {
	e run -dt --name saved -p 127.0.0.1:18081:80 --tmpfs /www $IMAGE httpd -f -h /www &&
		e exec saved sh -c 'echo held >/www/index.html' &&
		e container checkpoint --leave-running saved && e container checkpoint saved &&
		! fetch http://127.0.0.1:18081/ && e container restore saved &&
		within 10 prints held fetch http://127.0.0.1:18081/ &&
		e container checkpoint --export saved.tar --compress none saved && e rm saved &&
		e container restore --import saved.tar &&
		within 10 prints held fetch http://127.0.0.1:18081/ && e rm -f -t 0 saved
}

follows_the_guide() {
	printf '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n' \
		>/etc/containers/containers.conf
	e tag $IMAGE busybox:1.37 && follows guides/docker.md podman
}

scenario() {
	private_etc
	ENGINE="podman --runtime $RUNTIME --cgroup-manager cgroupfs --events-backend file"
	check_containers || return
	check "the guide's examples work" follows_the_guide
	check_cgroups
	check "a user namespace has its map" holds '0 *200000 *5000' \
		e run --rm --uidmap 0:200000:5000 $IMAGE cat /proc/self/uid_map
	check "the members of a pod share localhost" shares_a_pod
	check "checkpoint and restore" checkpoints
	check_clean_up
}

engine_main "$@"
