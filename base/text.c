#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_CAPACITY = 256 };

static bool make_room(struct text *text, size_t len)
{
	size_t needed;
	if (text->failed || add_overflows(text->len, len, &needed) || needed >= SIZE_MAX / 2)
		return !(text->failed = true);
	if (needed < text->capacity)
		return true;
	size_t capacity = MAX(2 * needed, (size_t)FIRST_CAPACITY);
	char *data = mem_resize(text->account, text->data, capacity);
	if (!data)
		return !(text->failed = true);
	text->data = data;
	text->capacity = capacity;
	return true;
}

void text_append(struct text *text, const void *data, size_t len)
{
	if (!len || !make_room(text, len))
		return;
	memcpy(text->data + text->len, data, len);
	text->len += len;
	text->data[text->len] = 0;
}

void text_printf(struct text *text, const char *format, ...)
{
	for (size_t len = 0; make_room(text, len);) {
		size_t room = text->capacity - text->len;
		va_list arguments;
		va_start(arguments, format);
		len = (size_t)vsnprintf(text->data + text->len, room, format, arguments);
		va_end(arguments);
		if (len < room) {
			text->len += len;
			return;
		}
		text->data[text->len] = 0;
	}
}

void text_free(struct text *text)
{
	mem_free(text->data);
	*text = (struct text){ .account = text->account };
}
