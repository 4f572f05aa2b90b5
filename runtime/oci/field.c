#include "runtime/oci/field.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/lasting.h"
#include "runtime/settings.h"

void field_refuse(struct field field, const char *format, ...)
{
	char problem[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(problem, sizeof problem, format, arguments);
	va_end(arguments);
	log_error("%s %s", field.name, problem);
	exit(EXIT_PICKET_FAILED);
}

struct field field_read_file(const char *path)
{
	bool from_stdin = strcmp(path, "-") == 0;
	struct field field = { 0 };
	snprintf(field.name, sizeof field.name, "%s:", from_stdin ? "stdin" : path);
	FILE *file = from_stdin ? stdin : fopen(path, "re");
	if (!file)
		field_refuse(field, "%s", strerror(errno));
	char *text = NULL;
	size_t capacity = 0;
	if (getdelim(&text, &capacity, '\0', file) < 0)
		field_refuse(field, "%s", ferror(file) ? strerror(errno) : "it is empty");
	if (!from_stdin)
		fclose(file);

	enum json_tokener_error error;
	field.value = json_tokener_parse_verbose(after_byte_order_mark(text), &error);
	free(text);
	if (error != json_tokener_success)
		field_refuse(field, "not JSON in UTF-8: %s", json_tokener_error_desc(error));
	if (!json_object_is_type(field.value, json_type_object))
		field_refuse(field, "not a JSON object");
	return field;
}

static bool holds(struct field field, json_type type)
{
	if (field.value && !json_object_is_type(field.value, type))
		field_refuse(field, "must be of type %s, not %s", json_type_to_name(type),
			     json_type_to_name(json_object_get_type(field.value)));
	return field.value;
}

static PRINTF(3, 4) struct field
	part_of(struct field whole, json_object *value, const char *format, ...)
{
	size_t len = strlen(whole.name);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(whole.name + len, sizeof whole.name - len, format, arguments);
	va_end(arguments);
	whole.value = value;
	return whole;
}

struct field field_member(struct field object, const char *key)
{
	bool present = holds(object, json_type_object);
	bool at_top = object.name[strlen(object.name) - 1] == ':';
	return part_of(object, present ? json_object_object_get(object.value, key) : NULL, "%s%s",
		       at_top ? " " : ".", key);
}

struct field field_at(struct field object, const char *path)
{
	char keys[sizeof object.name];
	snprintf(keys, sizeof keys, "%s", path);
	for (char *rest = keys; rest;)
		object = field_member(object, strsep(&rest, "."));
	return object;
}

struct field field_required(struct field field)
{
	if (!field.value)
		field_refuse(field, "is missing");
	return field;
}

size_t field_count(struct field array)
{
	return holds(array, json_type_array) ? json_object_array_length(array.value) : 0;
}

struct field field_item(struct field array, size_t index)
{
	json_object *item = json_object_array_get_idx(array.value, index);
	return field_required(part_of(array, item, "[%zu]", index));
}

bool field_bool(struct field field)
{
	return holds(field, json_type_boolean) && json_object_get_boolean(field.value);
}

const char *field_string(struct field field, const char *fallback)
{
	if (!holds(field, json_type_string))
		return fallback;
	const char *string = json_object_get_string(field.value);
	if (strlen(string) != (size_t)json_object_get_string_len(field.value))
		field_refuse(field, "holds a NUL");
	return string;
}

const char *field_absolute_path(struct field field)
{
	const char *path = field_string(field_required(field), NULL);
	if (path[0] != '/')
		field_refuse(field, "must be an absolute path, not '%s'", path);
	return path;
}

int64_t field_integer(struct field field, int64_t lowest, int64_t highest, int64_t fallback)
{
	if (!holds(field, json_type_int))
		return fallback;
	int64_t value = json_object_get_int64(field.value);
	if (value < lowest || value > highest)
		field_refuse(field, "must be from %ld to %ld", lowest, highest);
	return value;
}

uint64_t field_unsigned(struct field field, uint64_t fallback)
{
	field_integer(field, 0, INT64_MAX, 0); // which reads any larger number as the highest
	return field.value ? json_object_get_uint64(field.value) : fallback;
}

char **field_strings(struct field array)
{
	size_t count = field_count(array);
	char **strings = lasting_array(count + 2, sizeof *strings);
	for (size_t i = 0; i < count; i++)
		strings[i] = (char *)field_string(field_item(array, i), NULL);
	return strings;
}

char **field_keys(struct field object)
{
	size_t count = holds(object, json_type_object)
			       ? (size_t)json_object_object_length(object.value)
			       : 0;
	char **keys = lasting_array(count + 1, sizeof *keys), **next = keys;
	for (struct lh_entry *entry = count ? json_object_get_object(object.value)->head : NULL;
	     entry; entry = entry->next)
		*next++ = (char *)lh_entry_k(entry);
	return keys;
}

static bool asks_for_something(json_object *value)
{
	if (json_object_is_type(value, json_type_array))
		return json_object_array_length(value) > 0;
	if (!json_object_is_type(value, json_type_object))
		return json_object_get_boolean(value);
	json_object_object_foreach(value, key, member)
	{
		if (*key && asks_for_something(member)) // json-c bounds the depth
			return true;
	}
	return false;
}

void field_refuse_if_set(struct field field)
{
	if (asks_for_something(field.value))
		field_refuse(field, "is not supported");
}
