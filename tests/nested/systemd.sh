#!/bin/bash
# systemd as pid 1 of a container of runc's, on the sandbox's /usr.
# shellcheck source=tests/nested/support.sh
. "$(dirname "$0")/support.sh"

mkdir -p system/etc/systemd/system
ln -s usr/{bin,sbin,lib,lib64} system
printf 'root:x:0:0::/:/bin/sh\nmessagebus:x:100:100::/:/bin/false\n' >system/etc/passwd
printf 'root:x:0:\nmessagebus:x:100:\n' >system/etc/group
# Without it this is a first boot, which enables every service that is installed.
tr -d - </proc/sys/kernel/random/uuid >system/etc/machine-id
cat >system/etc/systemd/system/job.service <<'END'
[Service]
ExecStart=/bin/sh -c 'setsid sleep 1000 & echo started; exec sleep 1000'
TasksMax=20
DynamicUser=yes
PrivateDevices=yes
END
runc spec
configure '.root = {path: "system"} | del(.process.rlimits)
	| .process += {terminal: false, args: ["/lib/systemd/systemd"], noNewPrivileges: false}
	| .process.env += ["container=oci"]
	| .process.capabilities |= map_values("AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER KILL MKNOD NET_ADMIN
		SETGID SETPCAP SETUID SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_PTRACE" | [scan("\\w+") | "CAP_" + .])
	| (.mounts[] | select(.type == "cgroup") | .options) -= ["ro"]
	| .mounts += [{destination: "/usr", source: "/usr", options: ["rbind", "ro"]},
		{destination: "/run", source: "tmpfs", type: "tmpfs"}]'
runc run system </dev/null >/tmp/systemd.log 2>&1 &
inside() { runc exec system "$@"; }
trap 'inside journalctl --priority warning >&2 || true' EXIT

eventually inside systemctl is-active multi-user.target
prints "" inside systemctl --failed --quiet
inside systemctl start job
eventually prints started inside journalctl --identifier sh --output cat
prints $'20\n2' inside cat /sys/fs/cgroup/system.slice/job.service/pids.{max,current}
inside systemctl stop job
eventually exits 1 inside pgrep sleep
trap - EXIT
inside systemctl poweroff --no-block || true # it may be ended before it has the answer
exits 130 wait $!
