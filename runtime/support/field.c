#include "runtime/support/field.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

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

// For a text that json-c has checked, which bounds the depth.
struct reader {
	struct json_tokener *tokener;
	const char *at, *end;
	const struct field *file;
};

static char peek(struct reader *reader)
{
	reader->at += strspn(reader->at, " \t\r\n,:");
	return *reader->at;
}

static json_object *read_scalar(struct reader *reader)
{
	json_tokener_reset(reader->tokener);
	json_object *value =
		json_tokener_parse_ex(reader->tokener, reader->at, (int)(reader->end - reader->at));
	enum json_tokener_error error = json_tokener_get_error(reader->tokener);
	if (error != json_tokener_success)
		field_refuse(*reader->file, "not JSON in UTF-8: %s",
			     json_tokener_error_desc(error));
	reader->at += json_tokener_get_parse_end(reader->tokener);
	return value;
}

static void add_member(json_object *object, const char *key, json_object *value)
{
	json_object_object_add_ex(object, key, value, JSON_C_OBJECT_ADD_KEY_IS_NEW);
}

// Unlike json-c's own objects, these keep every member that has the same key, in order.
static json_object *read_value(struct reader *reader)
{
	char opening = peek(reader);
	if (opening != '{' && opening != '[')
		return read_scalar(reader);
	json_object *whole = opening == '{' ? json_object_new_object() : json_object_new_array();
	for (reader->at++; !strchr("]}", peek(reader));) {
		if (opening == '[') {
			json_object_array_add(whole, read_value(reader));
			continue;
		}
		json_object *key = read_scalar(reader);
		const char *name = json_object_get_string(key);
		if (!name || strlen(name) != (size_t)json_object_get_string_len(key))
			field_refuse(*reader->file, "a key holds a NUL");
		add_member(whole, name, read_value(reader));
		json_object_put(key);
	}
	reader->at++;
	return whole;
}

static json_object *read_document(const struct field *file, const char *text)
{
	struct reader reader = { json_tokener_new(), text, text + strlen(text) + 1, file };
	json_tokener_set_flags(reader.tokener,
			       JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
	json_object_put(read_scalar(&reader)); // which takes the whole, and checks it
	reader.at = text;
	json_object *value = read_value(&reader);
	json_tokener_free(reader.tokener);
	return value;
}

struct field field_read_file(const char *path)
{
	return strcmp(path, "-") == 0 ? field_read_stream(stdin, "stdin")
				      : field_read_stream(fopen(path, "re"), path);
}

static struct field field_named(const char *name)
{
	struct field field = { 0 };
	snprintf(field.name, sizeof field.name, "%.*s:", (int)sizeof field.name - 2, name);
	return field;
}

struct field field_read_stream(FILE *file, const char *name)
{
	struct field field = field_named(name);
	if (!file)
		field_refuse(field, "%s", strerror(errno));
	char *text = NULL;
	size_t capacity = 0;
	if (getdelim(&text, &capacity, '\0', file) < 0)
		field_refuse(field, "%s", ferror(file) ? strerror(errno) : "it is empty");
	if (file != stdin)
		fclose(file);

	field = field_read_text(after_byte_order_mark(text), name);
	free(text);
	return field;
}

struct field field_read_text(const char *text, const char *name)
{
	struct field field = field_named(name);
	field.value = read_document(&field, text);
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

// Go folds two letters outside ASCII as well: the Kelvin sign and the long s.
static bool is_spelling_of(const char *key, const char *name)
{
	for (; *name; name++) {
		int letter = tolower(*name);
		const char *rare = letter == 'k' ? "\u212a" : letter == 's' ? "\u017f" : NULL;
		if (rare && strncmp(key, rare, strlen(rare)) == 0)
			key += strlen(rare);
		else if (tolower((unsigned char)*key++) != letter)
			return false;
	}
	return !*key;
}

static bool lists_objects(json_object *value)
{
	return json_object_is_type(value, json_type_array) &&
	       json_object_is_type(json_object_array_get_idx(value, 0), json_type_object);
}

// What Go makes of the two that are refused depends on the field's type and on Go's version.
static json_object *merge(struct field earlier, json_object *later)
{
	if (earlier.value && (!later || (lists_objects(earlier.value) && lists_objects(later))))
		field_refuse(earlier, "is given twice");
	if (!json_object_is_type(earlier.value, json_type_object) ||
	    !json_object_is_type(later, json_type_object))
		return later;
	json_object_object_foreach(later, key, member) add_member(earlier.value, key, member);
	return earlier.value;
}

// Leaves one member in place of all its spellings, so that a later change to it holds.
static struct field gather(struct field object, const char *name)
{
	struct field found = field_member(object, name);
	if (!object.value)
		return found;
	found.value = NULL;
	struct lh_table *members = json_object_get_object(object.value);
	struct lh_entry *entry, *next, *kept = NULL;
	lh_foreach_safe(members, entry, next)
	{
		if (!is_spelling_of(lh_entry_k(entry), name))
			continue;
		found.value = merge(found, json_object_get(lh_entry_v(entry)));
		if (!kept && strcmp(lh_entry_k(entry), name) == 0)
			kept = entry;
		else
			lh_table_delete_entry(members, entry);
	}
	if (kept)
		kept->v = found.value;
	else if (found.value)
		add_member(object.value, name, found.value);
	return found;
}

struct field field_at(struct field object, const char *path)
{
	char keys[sizeof object.name];
	snprintf(keys, sizeof keys, "%s", path);
	for (char *rest = keys; rest;)
		object = gather(object, strsep(&rest, "."));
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
	if (!count)
		return keys;
	struct lh_table *members = json_object_get_object(object.value);
	struct lh_entry *entry, *following;
	lh_foreach_safe(members, entry, following)
	{
		struct lh_entry *first = lh_table_lookup_entry(members, lh_entry_k(entry));
		if (first == entry) {
			*next++ = (char *)lh_entry_k(entry);
			continue;
		}
		SWAP(first->v, entry->v);
		lh_table_delete_entry(members, entry);
	}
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
