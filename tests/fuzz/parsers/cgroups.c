// The input is a request for a device and then a program to judge it. It is also written to each
// setting of a cgroup.
#include "sentry/cgroup/device_program.h"
#include "sentry/cgroup/internal.h"
#include "tests/fuzz/parsers/input.h"

static void judge(struct cursor input)
{
	struct bpf_cgroup_dev_ctx request;
	take_into(&input, &request, sizeof request);
	size_t len = input.left / sizeof(struct bpf_insn);
	SCRATCH struct bpf_insn *code = copy_of(take_up_to(&input, len * sizeof *code));
	if (device_program_check(code, len) == 0)
		device_program_allows(code, &request);
}

// What it then shows must be taken too, as a snapshot needs.
static void write_setting(const struct control_access *access, struct cursor input)
{
	TEXT(written, &kernel_account);
	TEXT(shown, &kernel_account);
	text_printf(&written, "%.*s\n", (int)MIN(input.left, (size_t)ABI_PAGE),
		    (const char *)input.at);
	written.data[written.len - 1] = 0;
	if (access->file->store(access, written.data) < 0)
		return;
	access->file->show(access, &shown);
	shown.data[shown.len - 1] = 0;
	REQUIRE(access->file->store(access, shown.data) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct cgroup root;
	static struct cgroup_dir dir = { .own = { .parent = &root, .dir = &dir.inode } };
	log_set_sink(inspect_log);
	judge(cursor_of(data, size));
	machine.cpus = 70;
	GUARD(&tasks_lock);
	for (enum controller controller = 0; controller <= CORE; controller++)
		cgroup_reset_settings(&dir.own, controller);
	for (const struct control_file *file = control_files; file < control_files + CONTROL_FILES;
	     file++)
		if (control_file_is_setting(file))
			write_setting(&(struct control_access){ file, &dir.own },
				      cursor_of(data, size));
	return 0;
}
