// Turns the arguments of a line into registers and scratch memory.

#include <ctype.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

enum { VARIABLES_MAX = 192, PATTERN_PERIOD = 23, UNSET = -9999 };

// Sorted by name.
static const struct constant {
	const char *name;
	long value;
} constants[] = {
#define CONSTANT(name) { #name, (long)(name) },
#include "tests/fuzz/constants.inc"
};

static struct variable {
	char name[16];
	long value;
} variables[VARIABLES_MAX];
static _Atomic size_t variable_count;

void bad_program(const char *complaint, const char *word)
{
	struct note note = { 0 };
	note_add(&note, "bad program: %s: %.40s", complaint, word);
	note_send(&note, 0);
	for (;;)
		CALL(exit_group, EXIT_BAD_PROGRAM);
}

long *variable_named(const char *name)
{
	for (size_t i = 0; i < variable_count; i++)
		if (!strcmp(variables[i].name, name))
			return &variables[i].value;
	size_t index = variable_count++;
	if (index >= VARIABLES_MAX || strlen(name) >= sizeof variables->name)
		bad_program("no room for a variable", name);
	variables[index].value = UNSET;
	strcpy(variables[index].name, name);
	return &variables[index].value;
}

static bool accept_char(struct parser *parser, char wanted)
{
	return *parser->at == wanted && parser->at++;
}

static void expect_char(struct parser *parser, char wanted)
{
	if (!accept_char(parser, wanted))
		bad_program("unexpected text", parser->at);
}

void parse_word(struct parser *parser, char word[WORD_MAX])
{
	size_t len = 0;
	while (len < WORD_MAX - 1 && (isalnum(*parser->at) || *parser->at == '_'))
		word[len++] = *parser->at++;
	word[len] = '\0';
	if (!len)
		bad_program("expected a word", parser->at);
}

static int compare_to_constant(const void *name, const void *constant)
{
	return strcmp(name, ((const struct constant *)constant)->name);
}

static unsigned long parse_term(struct parser *parser)
{
	bool negative = accept_char(parser, '-');
	char word[WORD_MAX];
	parse_word(parser, word);
	if (isdigit(*word))
		return negative ? -strtoul(word, NULL, 0) : strtoul(word, NULL, 0);
	if (islower(*word))
		return negative ? -*variable_named(word) : *variable_named(word);
	const struct constant *constant = bsearch(word, constants, ARRAY_SIZE(constants),
						  sizeof *constants, compare_to_constant);
	if (!constant)
		bad_program("unknown constant", word);
	return negative ? -constant->value : constant->value;
}

static long parse_number(struct parser *parser)
{
	for (unsigned long value = parse_term(parser);;) {
		if (accept_char(parser, '|'))
			value |= parse_term(parser);
		else if (accept_char(parser, '+'))
			value += parse_term(parser);
		else
			return (long)value;
	}
}

static char *reserve(struct parser *parser, size_t size)
{
	if (ALIGN_UP(size, 16) > (size_t)(parser->end - parser->free))
		bad_program("out of scratch memory", parser->at);
	char *memory = parser->free;
	parser->free += ALIGN_UP(size, 16);
	return memset(memory, 0, ALIGN_UP(size, 16));
}

static void add_output(struct parser *parser, struct output output)
{
	if (parser->output_count < OUTPUTS_MAX)
		parser->outputs[parser->output_count++] = output;
}

// "text" or "text"*COUNT, with \xHH escapes. Gives its length.
static size_t parse_string(struct parser *parser, char *out, size_t room)
{
	size_t len = 0;
	while (*parser->at && *parser->at != '"' && len < room) {
		bool escaped = !strncmp(parser->at, "\\x", 2) && parser->at[2] && parser->at[3];
		out[len++] = escaped ? (char)strtoul((char[]){ parser->at[2], parser->at[3], 0 },
						     NULL, 16)
				     : *parser->at;
		parser->at += escaped ? 4 : 1;
	}
	expect_char(parser, '"');
	size_t total = accept_char(parser, '*') ? MIN(len * parse_term(parser), room) : len;
	for (size_t i = len; i < total; i++)
		out[i] = out[i - len];
	return total;
}

static char pattern_at(size_t size, size_t i)
{
	return (char)('a' + (size + i) % PATTERN_PERIOD);
}

static char *parse_buffer(struct parser *parser, bool shown)
{
	size_t size = parse_number(parser);
	expect_char(parser, ']');
	char *buffer = reserve(parser, size);
	for (size_t i = 0; i < MIN(size, (size_t)PATTERN_PERIOD); i++)
		buffer[i] = pattern_at(size, i);
	for (size_t done = PATTERN_PERIOD; done < size; done *= 2)
		memcpy(buffer + done, buffer, MIN(done, size - done));
	if (shown)
		add_output(parser, (struct output){ OUTPUT_BYTES, buffer, size });
	return buffer;
}

enum { STRUCT_MAX = 512, STRING_MAX = 2 * PAGE };

// Gives its size.
static size_t parse_field(struct parser *parser, char *at, size_t room)
{
	bool shown = !accept_char(parser, '?');
	char type = *parser->at, word[WORD_MAX];
	parser->at += type != '\0';
	expect_char(parser, ':');
	if (type == 's') {
		expect_char(parser, '"');
		return parse_string(parser, at, room);
	}
	if (type == 'z')
		return MIN((size_t)parse_number(parser), room);
	size_t size = type == 'b' ? 1 : type == 'w' || type == 'n' ? 2 : type == 'q' ? 8 : 4;
	if (size > room)
		bad_program("a struct is too large", parser->at);
	struct output output = { OUTPUT_FIELD, at, size };
	long value = 0;
	if (accept_char(parser, '>')) {
		parse_word(parser, word);
		output = (struct output){ OUTPUT_VARIABLE, at, size,
					  .variable = variable_named(word) };
	} else {
		value = parse_argument(parser);
	}
	value = type == 'n' ? htobe16(value) : type == 'm' ? htobe32(value) : value;
	memcpy(at, &value, size);
	memcpy(&output.before, at, size);
	if (shown || output.variable)
		add_output(parser, output);
	return size;
}

long parse_argument(struct parser *parser)
{
	if (accept_char(parser, '"')) {
		char text[STRING_MAX];
		size_t len = parse_string(parser, text, sizeof text);
		return (long)memcpy(reserve(parser, len + 1), text, len);
	}
	if (accept_char(parser, '{')) {
		char *fields = reserve(parser, STRUCT_MAX);
		for (size_t len = 0; !accept_char(parser, '}'); accept_char(parser, ','))
			len += parse_field(parser, fields + len, STRUCT_MAX - len);
		return (long)fields;
	}
	if (accept_char(parser, '@')) {
		char word[WORD_MAX];
		parse_word(parser, word);
		const struct view *view = view_find(word);
		char *buffer = reserve(parser, view->size);
		add_output(parser, (struct output){ OUTPUT_VIEW, buffer, .view = view });
		return (long)buffer;
	}
	bool shown = !accept_char(parser, '?');
	return accept_char(parser, '[') ? (long)parse_buffer(parser, shown) : parse_number(parser);
}

// Up to the last byte that changed.
static void show_buffer(struct note *note, const struct output *output)
{
	size_t len = output->size;
	while (len && output->at[len - 1] == pattern_at(output->size, len - 1))
		len--;
	if (len)
		show_bytes(note, output->at, len);
}

void outputs_collect(const struct parser *parser, struct note *note, long result)
{
	// After a failure, what a buffer holds is not defined.
	for (size_t i = 0; i < parser->output_count && result >= 0; i++) {
		const struct output *output = &parser->outputs[i];
		long now = 0;
		if (output->kind == OUTPUT_VIEW)
			output->view->show(note, output->at, result);
		else if (output->kind == OUTPUT_BYTES)
			show_buffer(note, output);
		else
			memcpy(&now, output->at, output->size);
		if (output->kind == OUTPUT_VARIABLE)
			*output->variable = now;
		if (output->kind == OUTPUT_VARIABLE ? output->size < 8 : now != output->before)
			note_add(note, " %zu:%#lx", i, now);
	}
}
