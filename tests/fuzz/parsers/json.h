// For the fuzzers of what runtime/support/field.h reads.
//
// The reader is written for a command that soon ends: it frees nothing, and exits on a mistake. So
// it runs on a thread that ends at its first error, and what that thread left is freed for it.
#pragma once

#include <json-c/json.h>
#include <pthread.h>

#include "tests/fuzz/parsers/input.h"

// The sanitizers' and libFuzzer's, whose headers only clang has.
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
					      void (*)(const volatile void *));
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t size_max);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t size_max, unsigned seed);

enum { ALLOCATIONS_MAX = 1 << 20 };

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

static int json_reader_init(void)
{
	log_set_sink(end_at_error);
	return !__sanitizer_install_malloc_and_free_hooks(note_allocation, note_free);
}

// `read` sets is_reading for as long as what it allocates is to be freed for it.
static void json_reader_run(void *(*read)(void *), void *argument)
{
	pthread_t reader;
	REQUIRE(pthread_create(&reader, NULL, read, argument) == 0 &&
		pthread_join(reader, NULL) == 0);
	while (allocation_count)
		free((void *)allocations[--allocation_count]);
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
