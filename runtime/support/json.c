#include "runtime/support/json.h"

#include <stdio.h>

json_object *put_member(json_object *object, const char *key, json_object *value)
{
	json_object_object_add(object, key, value);
	return value;
}

void put_string(json_object *object, const char *key, const char *value)
{
	put_member(object, key, value ? json_object_new_string(value) : NULL);
}

void put_integer(json_object *object, const char *key, int64_t value)
{
	put_member(object, key, json_object_new_int64(value));
}

void put_boolean(json_object *object, const char *key, bool value)
{
	put_member(object, key, json_object_new_boolean(value));
}

void put_strings(json_object *object, const char *key, const char *const *strings)
{
	json_object *array = put_member(object, key, json_object_new_array());
	for (; *strings; strings++)
		json_object_array_add(array, json_object_new_string(*strings));
}

json_object *put_object(json_object *object, const char *key)
{
	return json_object_object_get(object, key)
		       ?: put_member(object, key, json_object_new_object());
}

void put_item(json_object *object, const char *key, json_object *item)
{
	json_object *array = json_object_object_get(object, key);
	json_object_array_add(array ?: put_member(object, key, json_object_new_array()), item);
}

json_object *new_decimal(double value)
{
	char text[32];
	snprintf(text, sizeof text, "%.3f", value);
	return json_object_new_double_s(value, text);
}

const char *json_readable(json_object *value)
{
	int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
	return json_object_to_json_string_ext(value, style | JSON_C_TO_STRING_NOSLASHESCAPE);
}
