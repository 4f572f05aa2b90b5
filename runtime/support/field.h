// Reading a JSON document, in a command that has changed nothing yet. A mistake is logged with the
// name of its field, and ends the command. What is read lasts as long as the process.
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "base/compiler.h"

// One that is absent or null has no value, and reads as the fallback, or as empty.
struct field {
	json_object *value;
	char name[160];
};

// "-" is stdin.
struct field field_read_file(const char *path);
// Closes `file`. If that is NULL, errno says why.
struct field field_read_stream(FILE *file, const char *name);
struct field field_read_text(const char *text, const char *name);
// `path` is one key, or several joined by dots. As in Go, whose reader runc and the engines use, a
// key matches in any letter case. Of several that match the last holds, but objects are merged.
struct field field_at(struct field object, const char *path);
// For a key of a map, such as an annotation, which matches only exactly. field_keys comes first.
struct field field_member(struct field object, const char *key);
struct field field_required(struct field field);

size_t field_count(struct field array);
struct field field_item(struct field array, size_t index);

bool field_bool(struct field field);
const char *field_string(struct field field, const char *fallback);
const char *field_absolute_path(struct field field);
int64_t field_integer(struct field field, int64_t lowest, int64_t highest, int64_t fallback);
uint64_t field_unsigned(struct field field, uint64_t fallback);
// Ends with NULL, after which there is room for one more.
char **field_strings(struct field array);
// Those of a map. Of two members with one key, it keeps the later value.
char **field_keys(struct field object);

PRINTF(2, 3) _Noreturn void field_refuse(struct field field, const char *format, ...);
// Refuses a field that asks for anything: one that is not absent, false, zero or empty.
void field_refuse_if_set(struct field field);
