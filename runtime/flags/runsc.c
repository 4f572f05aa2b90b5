#include "runtime/flags/runsc.h"

#include <string.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

enum { NOTES_MAX = 64 };

static const char switches[] =
	" allow-flag-override allow-packet-socket-write allow-suid alsologtostderr cgroupfs"
	" cpu-num-from-quota debug-to-user-log directfs fsgofer-host-uds gso gvisor-gro iouring"
	" log-packets net-disconnect-ok net-raw nvproxy nvproxy-docker oci-seccomp profile"
	" reproduce-nat reproduce-nftables rx-checksum-offload software-gso strace-event tpuproxy"
	" tx-checksum-offload vfs2 ";
static const char with_values[] =
	" coverage-report criu dcache debug-command debug-log-format fdlimit file-access"
	" file-access-mounts host-fifo host-settings host-uds metric-server num-network-channels"
	" panic-log panic-signal pcap-log platform_device_path pod-init-config qdisc ref-leak-mode"
	" strace-log-size strace-syscalls traceback watchdog-action ";

static const char *notes[NOTES_MAX];
static size_t note_count;

void runsc_note(const char *word, const char *instead)
{
	const char *note = lasting_printf("%s is not honoured: %s", word, instead);
	for (size_t i = 0; i < note_count; i++)
		if (strcmp(notes[i], note) == 0) // flags are read twice
			return;
	if (note_count < NOTES_MAX)
		notes[note_count++] = note;
}

void runsc_log_notes(void)
{
	for (size_t i = 0; i < note_count; i++)
		log_warning("%s", notes[i]);
	note_count = 0;
}

int runsc_skip_flag(const char *word)
{
	if (strncmp(word, "--", 2) != 0 || strchr(word, ' '))
		return -1;
	int len = (int)strcspn(word, "=");
	const char *name = lasting_printf(" %.*s ", len - 2, word + 2);
	if (!strstr(switches, name) && !strstr(with_values, name))
		return -1;
	runsc_note(word, "it has no effect in picket");
	return !word[len] && strstr(with_values, name);
}
