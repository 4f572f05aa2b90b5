#!/bin/bash
# runc and crun, with limits and device rules.
# shellcheck source=tests/nested/support.sh
. "$(dirname "$0")/support.sh"

status() { "$runtime" state box | jq -r .status; }
inside() { "$runtime" exec box sh -c "$1"; }

for runtime in runc crun; do
	rm -f config.json
	"$runtime" spec
	configure '.process += {terminal: false, args: ["sleep", "1000"]} | del(.process.rlimits)
		| .process.capabilities |= map_values(. + ["CAP_MKNOD"])
		| .linux.resources += {pids: {limit: 30}, memory: {limit: 67108864}}'
	"$runtime" run --detach box </dev/null >"/tmp/$runtime.log" 2>&1
	prints $'sleep\n0::/\n30' inside 'cat /proc/1/comm /proc/self/cgroup /sys/fs/cgroup/pids.max'
	prints denied inside 'mknod /dev/x c 10 229; cat /dev/x 2>&1 | grep -q permitted && echo denied'
	prints 137 inside 'dd if=/dev/zero of=/dev/null bs=128M 2>/dev/null; echo $?'
	"$runtime" pause box
	prints paused status
	"$runtime" resume box
	"$runtime" update --pids-limit 40 box
	prints 40 inside 'cat /sys/fs/cgroup/pids.max'
	"$runtime" kill box KILL
	eventually prints stopped status
	"$runtime" delete box
	prints "" find /sys/fs/cgroup -name box
done
