// Writing JSON.
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

// Each sets a member of `object`. A value or a string that is NULL becomes null. Gives the value.
json_object *put_member(json_object *object, const char *key, json_object *value);
void put_string(json_object *object, const char *key, const char *value);
void put_integer(json_object *object, const char *key, int64_t value);
void put_boolean(json_object *object, const char *key, bool value);
// `strings` ends with NULL.
void put_strings(json_object *object, const char *key, const char *const *strings);
// Gives the member, which is made if there is none.
json_object *put_object(json_object *object, const char *key);
// Appends to the member, an array, which is made if there is none.
void put_item(json_object *object, const char *key, json_object *item);

// With three places.
json_object *new_decimal(double value);

// Indented, for a person to read. The text belongs to `value`.
const char *json_readable(json_object *value);
