#!/bin/bash
# picket as the runtime of an ordinary user's dockerd, with the systemd driver and that user's own
# systemd. It sees only the host's cgroups of version 2, which may have no controller.
# shellcheck disable=SC2317 # checks are called by name
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"
# shellcheck source=tests/engines/containers.sh
. "$(dirname "$0")/containers.sh"

TOOLS="dockerd docker containerd rootlesskit newuidmap setpriv /lib/systemd/systemd dbus-daemon"
ENGINE="docker -H unix:///run/user/docker.sock"
SERVICE=/user.slice/user-$USER_ID.slice/user@$USER_ID.service

start_manager() {
	umount --lazy /sys/fs/cgroup && mount -t cgroup2 cgroup2 /sys/fs/cgroup &&
		mkdir -p /run/systemd/system "/sys/fs/cgroup$SERVICE" units &&
		chown -R $USER_ID "/sys/fs/cgroup$SERVICE" || return
	# They may lie in root's home.
	mkdir /run/engines && mount --bind "$(dirname "$(command -v dockerd)")/.." /run/engines || return
	cat >units/dbus.socket <<-END
		[Unit]
		DefaultDependencies=no
		[Socket]
		ListenStream=%t/bus
	END
	cat >units/dbus.service <<-END
		[Unit]
		DefaultDependencies=no
		[Service]
		ExecStart=dbus-daemon --session --address=systemd: --nofork --systemd-activation
	END
	cat >units/docker.service <<-END
		[Unit]
		DefaultDependencies=no
		Requires=dbus.socket dbus.service
		[Service]
		Delegate=yes
		Environment=PATH=/run/engines/sbin:/run/engines/bin:$PATH TMPDIR=%t
		Environment=DBUS_SESSION_BUS_ADDRESS=unix:path=%t/bus
		StandardOutput=append:$WORK/home/docker.log
		ExecStart=rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave dockerd \\
			--iptables=false --ip-forward=false --bridge=none --storage-driver=vfs \\
			--exec-opt native.cgroupdriver=systemd \\
			--add-runtime picket=$WORK/runtime --default-runtime picket
	END
	(
		echo $BASHPID >"/sys/fs/cgroup$SERVICE/cgroup.procs"
		HOME=$WORK/home XDG_RUNTIME_DIR=/run/user SYSTEMD_UNIT_PATH=/run/user/systemd/transient:$PWD/units \
			exec setpriv --reuid $USER_ID --regid $USER_ID --clear-groups \
			/lib/systemd/systemd --user --unit=docker.service --log-target=console
	) >/var/log/systemd.log 2>&1 &
	within 60 holds 'Cgroup Driver: systemd' e info || { tail /var/log/systemd.log docker.log; return 1; }
}

# Docker leaves its name to the runtime where there is no controller.
is_in_its_scope() {
	holds "^0::$SERVICE/user.slice/[a-z]*-$(field_of box .Id).scope/container$" \
		cat "/proc/$(field_of box .State.Pid)/cgroup"
}
freezes() {
	e pause box && prints 1 cat /sys/fs/cgroup"$SERVICE"/user.slice/*.scope/container/cgroup.freeze &&
		e unpause box && prints alive e exec box echo alive
}
removes() { e rm -f box && within 30 prints '' find /sys/fs/cgroup -name '*-*.scope'; }

scenario() {
	check "a user is made" add_user || return
	check "the user's systemd starts dockerd" start_manager || return
	check "the image loads" e load -i busybox.tar || return
	check "a container starts" e run -d --name box $IMAGE sleep 600 || return
	check "it is on picket's kernel" holds picket e exec box uname -r
	check "it is in a scope of the user's" is_in_its_scope
	check "pause and unpause" freezes
	check "rm removes the scope" removes
}

[ -z "${PICKET_IN_VM:-}" ] || skip "would replace the machine's cgroups"
findmnt -t cgroup2 >/dev/null || skip "needs cgroups of version 2 beside those of version 1"
engine_main "$@"
