// The input is a bundle's config.json.
//
// The reader is written for a command that soon ends: it frees nothing, and exits on a mistake. So
// it runs on a thread that ends at its first error, and what that thread left is freed for it.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/flags/settings.h"
#include "runtime/oci/config.h"
#include "sentry/seccomp/bpf.h"
#include "tests/fuzz/parsers/input.h"

// The sanitizers' and libFuzzer's, whose headers only clang has.
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
					      void (*)(const volatile void *));
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t size_max);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t size_max, unsigned seed);

enum { ALLOCATIONS_MAX = 1 << 20, SECCOMP_WORDS = 16 };

static char bundle[] = "/tmp/picket-fuzz-XXXXXX";
static hostfd config_file;
static _Thread_local bool is_reading;
static const volatile void *allocations[ALLOCATIONS_MAX];
static size_t allocation_count;

static void note_allocation(const volatile void *memory, size_t size)
{
	REQUIRE(allocation_count < ALLOCATIONS_MAX);
	if (is_reading)
		allocations[allocation_count++] = memory;
}

static void note_free(const volatile void *memory)
{
	for (size_t i = is_reading ? allocation_count : 0; i--;)
		if (allocations[i] == memory) {
			allocations[i] = allocations[--allocation_count];
			return;
		}
}

static void end_at_error(enum log_level level, const char *message)
{
	inspect_log(level, message);
	if (level != LOG_LEVEL_ERROR)
		return;
	is_reading = false;
	pthread_exit(NULL);
}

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
	log_set_sink(end_at_error);
	OWNED_FD top = { open(mkdtemp(bundle), O_RDONLY) };
	REQUIRE(mkdirat(top.raw, "rootfs", 0755) == 0);
	config_file.raw = openat(top.raw, "config.json", O_WRONLY | O_CREAT, 0644);
	settings.root = bundle;
	return !__sanitizer_install_malloc_and_free_hooks(note_allocation, note_free);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size) // it would exit with the file open
		return 0;
	REQUIRE(pwrite(config_file.raw, data, size, 0) == (ssize_t)size);
	REQUIRE(ftruncate(config_file.raw, (off_t)size) == 0);
	pthread_t reader;
	REQUIRE(pthread_create(&reader, NULL, read_config, NULL) == 0 &&
		pthread_join(reader, NULL) == 0);
	while (allocation_count)
		free((void *)allocations[--allocation_count]);
	return 0;
}

// Gives a member of `within`, or NULL, and *key if that is an object.
static json_object *any_member(json_object *within, unsigned *seed, const char **key, size_t *index)
{
	bool is_array = json_object_is_type(within, json_type_array);
	size_t count = is_array ? json_object_array_length(within)
		       : json_object_is_type(within, json_type_object)
			       ? (size_t)json_object_object_length(within)
			       : 0;
	if (!count)
		return NULL;
	*index = (size_t)rand_r(seed) % count;
	if (is_array)
		return json_object_array_get_idx(within, *index);
	struct lh_entry *entry = json_object_get_object(within)->head;
	for (size_t i = 0; i < *index; i++)
		entry = entry->next;
	*key = lh_entry_k(entry);
	return lh_entry_v(entry);
}

static json_object *changed(json_object *value, unsigned *seed)
{
	static const char *const odd[] = { "null",
					   "true",
					   "0",
					   "-1",
					   "65536",
					   "4294967295",
					   "1e30",
					   "9223372036854775807",
					   "18446744073709551615",
					   "-9223372036854775808",
					   "\"\"",
					   "\"/\"",
					   "\"\\u0000\"",
					   "[]",
					   "{}",
					   "[null]",
					   "[{}]",
					   "[\"\"]" };
	if (!json_object_is_type(value, json_type_string) || rand_r(seed) % 4 == 0)
		return json_tokener_parse(odd[(size_t)rand_r(seed) % ARRAY_SIZE(odd)]);
	char text[300];
	size_t len = (size_t)snprintf(text, sizeof text, "%.256s", json_object_get_string(value));
	return json_object_new_string_len(text,
					  (int)LLVMFuzzerMutate((uint8_t *)text, len, sizeof text));
}

// Replaces one value, or repeats an item of an array.
static void change_somewhere(json_object *within, unsigned *seed)
{
	const char *key = NULL;
	size_t index = SIZE_MAX;
	json_object *member = any_member(within, seed, &key, &index);
	bool has_members = json_object_is_type(member, json_type_object) ||
			   json_object_is_type(member, json_type_array);
	if (index == SIZE_MAX)
		return;
	if (has_members && rand_r(seed) % 8)
		change_somewhere(member, seed);
	else if (key)
		json_object_object_add(within, key, changed(member, seed));
	else if (rand_r(seed) % 2)
		json_object_array_add(within, json_object_get(member));
	else
		json_object_array_put_idx(within, index, changed(member, seed));
}

// Changes to the bytes mostly stop in json-c.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t size_max, unsigned seed)
{
	json_tokener *tokener = json_tokener_new();
	json_object *json =
		rand_r(&seed) % 8 ? json_tokener_parse_ex(tokener, (char *)data, (int)size) : NULL;
	json_tokener_free(tokener);
	if (!json)
		return LLVMFuzzerMutate(data, size, size_max);
	change_somewhere(json, &seed);
	const char *text = json_object_to_json_string_length(json, JSON_C_TO_STRING_PLAIN, &size);
	size = MIN(size, size_max);
	memcpy(data, text, size);
	json_object_put(json);
	return size;
}
