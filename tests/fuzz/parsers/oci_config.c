// The input is a bundle's config.json.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bpf.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/config.h"
#include "tests/fuzz/parsers/json.h"

enum { SECCOMP_WORDS = 16 };

static char bundle[] = "/tmp/picket-fuzz-XXXXXX";
static hostfd config_file;

// What it accepts, the Sentry must be able to take.
static void *read_config(void *unused)
{
	is_reading = true;
	struct oci_config config = oci_config_read(bundle, "fuzz");
	is_reading = false;
	const struct process_spec *process = &config.process.spec;
	SPEC_BYTES(container_bytes);
	SPEC_BYTES(process_bytes);
	REQUIRE(container_spec_code(&container_bytes, &config.container) == 0);
	REQUIRE(process_spec_code(&process_bytes, &config.process.spec) == 0);
	REQUIRE(!process->filter_len ||
		bpf_check(process->filter, process->filter_len, SECCOMP_WORDS) == 0);
	return NULL;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	OWNED_FD top = { open(mkdtemp(bundle), O_RDONLY) };
	REQUIRE(mkdirat(top.raw, "rootfs", 0755) == 0);
	config_file.raw = openat(top.raw, "config.json", O_WRONLY | O_CREAT, 0644);
	settings.root = bundle;
	return json_reader_init();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size) // it would exit with the file open
		return 0;
	REQUIRE(pwrite(config_file.raw, data, size, 0) == (ssize_t)size);
	REQUIRE(ftruncate(config_file.raw, (off_t)size) == 0);
	json_reader_run(read_config, NULL);
	return 0;
}
