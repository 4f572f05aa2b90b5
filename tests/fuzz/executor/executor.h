// The executor runs programs in the language of docs/internals/fuzzing.md, on Linux or in picket.
//
// Threads of a program share their thread-local storage, so nothing here relies on errno while a
// program runs.
#pragma once

#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/compiler.h"

enum {
	PROGRAM_MAX = 1 << 16,
	TRACE_MAX = 1 << 18,
	ARENA = 0x20000000, // pages for a program to map as it likes
	ARENA_PAGES = 8,
	PAGE = 4096,
	FILE_SIZE_MAX = 1 << 20,
	OBJECTS_MAX = 1024,
	PORTS = 4,	    // for each program
	WATCHDOG = SIGWINCH // interrupts a call that sleeps
};

struct object {
	dev_t device;
	ino_t inode;
	const char *kind;
};

// Every process of a program sees it.
struct shared {
	_Atomic unsigned calls_made, tasks_started, racing, object_count;
	struct object objects[OBJECTS_MAX];
	_Atomic size_t trace_len;
	char trace[TRACE_MAX];
};

extern struct shared *shared;
extern int first_port;

static inline long raw_call(long nr, const long *a)
{
	register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
	__asm__ volatile("syscall"
			 : "+a"(nr)
			 : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return nr;
}

#define CALL(name, ...) raw_call(SYS_##name, (const long[6]){ __VA_ARGS__ })

// One entry of the trace.
struct note {
	size_t len;
	char text[1024];
};

PRINTF(2, 3) void note_add(struct note *note, const char *format, ...);
// `line` is the line of the program that it is about.
void note_send(const struct note *note, int line);

// Each describes what a call left in a buffer, without what may differ from run to run.
struct view {
	const char *name;
	size_t size;
	void (*show)(struct note *note, const void *data, long result);
};

const struct view *view_find(const char *name);
void show_bytes(struct note *note, const void *data, size_t len);
void show_stat(struct note *note, const void *data, long result);
void show_result(struct note *note, long result);
void show_content(struct note *note, int fd);
void show_descriptors(int line);

// A value of a program's text, and what to report of it after the call.
enum { OUTPUTS_MAX = 96, WORD_MAX = 48 };

struct output {
	enum { OUTPUT_FIELD, OUTPUT_VARIABLE, OUTPUT_BYTES, OUTPUT_VIEW } kind;
	char *at;
	size_t size;
	long before;
	long *variable;
	const struct view *view;
};

struct parser {
	const char *at;
	char *free, *end; // scratch memory
	size_t output_count;
	struct output outputs[OUTPUTS_MAX];
};

// A program that breaks the grammar ends with this status.
enum { EXIT_BAD_PROGRAM = 98 };

void parse_word(struct parser *parser, char word[WORD_MAX]);
long parse_argument(struct parser *parser);
// Binds the variables among the outputs, and describes the rest.
void outputs_collect(const struct parser *parser, struct note *note, long result);
// Until it is set, it names no descriptor or process.
long *variable_named(const char *name);
_Noreturn void bad_program(const char *complaint, const char *word);

// Of sentry/syscalls.def.
struct row {
	const char *name;
	long nr;
	uint8_t kinds[6];
};

// An object's name is a word such as `<pipe#2>`, in which the number stands for one inode.
extern bool naming_objects;
extern dev_t home_device; // that of the programs' directories
// Does nothing unless objects are being named. `fd` is -1 if there is none.
void name_object(struct note *note, const struct stat *status, int fd);
// These send entries of their own, ahead of the line's result.
void name_byte(long address, int line);
long call_and_name(const struct row *row, const long *arguments, const struct parser *parser,
		   int line);

// Sets up what every program inherits: handlers, variables and the arena.
void program_prepare(void);
_Noreturn void program_run(const char *text);

// If the program begins with `isolate`, gives it a mount namespace and a root of its own. Gives the
// capabilities that it is to keep.
uint32_t isolate(const char *text);
extern bool is_isolated;
// Sends an entry for each mount, and gives their count.
long show_mounts(int line);

// The files that each program starts with, in a directory of its own.
void tree_plant(const char *name);
void tree_show(int parent, const char *name, const char *path);

// Runs picket's command, and changes files when a program in it asks.
int host_serve(char **command);
extern const char *program_directory;
extern int host_socket; // -1 if there is no such host
long host_ask(const long *arguments);
