#!/bin/bash
# The systemd driver, under a systemd that is pid 1 of a namespace and has no D-Bus daemon.
# shellcheck disable=SC2317 # checks are called by name
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"

TOOLS="/lib/systemd/systemd systemd-run python3"
TESTS="test_oci_cgroups.Systemd test_pod_cgroups.SharedSentryUnderSystemd"

# It must find nothing of the machine's that it could change.
confine() {
	local node
	private_etc
	mkdir /run/dev && mount -t tmpfs -o mode=755 tmpfs /run/dev || return
	for node in null zero full random urandom; do cp -a /dev/$node /run/dev || return; done
	mount --move /run/dev /dev
}

boot() {
	mkdir /run/units || return
	cat >/run/units/tests.service <<-END
		[Unit]
		DefaultDependencies=no
		SuccessAction=exit-force
		FailureAction=exit-force
		[Service]
		Environment=PICKET_OWN_SYSTEMD=1 PICKET_BUILD=$(dirname "$RUNTIME") PYTHONDONTWRITEBYTECODE=1
		WorkingDirectory=$ROOT/tests/e2e
		StandardOutput=file:/var/log/tests
		OOMPolicy=continue
		ExecStart=python3 -m unittest $TESTS
	END
	container=picket SYSTEMD_GENERATOR_PATH=/absent \
		SYSTEMD_UNIT_PATH=/run/systemd/transient:/run/systemd/system.control:/run/units \
		unshare --pid --mount --fork --kill-child sh -ec '
			mount -t proc proc /proc
			mount --bind -o ro /proc/sys /proc/sys
			exec /lib/systemd/systemd --unit=tests.service --log-target=null'
	cat /var/log/tests
	grep -q ^OK /var/log/tests
}

scenario() {
	check "systemd is confined" confine || return
	check "the tests of cgroups pass with its driver" boot
}

engine_main "$@"
