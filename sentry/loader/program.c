// Finding what is really to run: scripts and their interpreters, and an ELF file's own.

#include "sentry/loader/program.h"

#include <string.h>

#include "sentry/published/published.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/path.h"

enum { SCRIPT_LINE_MAX = 256, SCRIPT_DEPTH_MAX = 5 };

#define BLANKS " \t"

long program_open(const struct pathname *name, unsigned walk_flags, struct file **out)
{
	// A writer's stub may have closed the file already.
	return path_open_exec(name, walk_flags, published_quiesce_all, out);
}

static long open_interpreter(struct task *t, const char *path, struct file **out)
{
	struct pathname name = pathname_of(t, path);
	return *path ? program_open(&name, WALK_FOLLOW, out) : -EACCES;
}

// Cuts "#!INTERPRETER ARGUMENT" into its words, and gives how many there are.
static long split_script_line(char line[SCRIPT_LINE_MAX], const char *words[2])
{
	bool whole = memchr(line, '\n', SCRIPT_LINE_MAX) || memchr(line, 0, SCRIPT_LINE_MAX);
	line[SCRIPT_LINE_MAX - 1] = 0;
	line[strcspn(line, "\n")] = 0;
	char *path = line + 2 + strspn(line + 2, BLANKS), *rest = path + strcspn(path, BLANKS);
	if (!*path || (!whole && !*rest)) // a path that was cut short would name something else
		return -ENOEXEC;
	for (char *end = rest + strlen(rest); end > rest && strchr(BLANKS, end[-1]);)
		*--end = 0;
	words[0] = path;
	words[1] = rest + strspn(rest, BLANKS);
	bool has_argument = *words[1];
	*rest = 0;
	return 1 + has_argument;
}

static long follow_scripts(struct task *t, struct program *program, const char *name,
			   struct arguments *arguments)
{
	for (int depth = 0; depth <= SCRIPT_DEPTH_MAX; depth++) {
		char line[SCRIPT_LINE_MAX] = { 0 };
		struct iobuf buf = iobuf_of(line, sizeof line);
		TRY(file_pread(program->file, &buf, 0));
		if (line[0] != '#' || line[1] != '!')
			return 0;
		const char *words[3];
		size_t count = (size_t)TRY(split_script_line(line, words));
		if (!name)
			return -ENOENT;
		words[count] = depth ? arguments->strings.data : name;
		TRY(arguments_replace_first(arguments, words, count + 1));
		file_put(MOVE(program->file));
		TRY(open_interpreter(t, words[0], &program->file));
	}
	return -ELOOP;
}

static long find_elf_interpreter(struct task *t, struct program *program)
{
	char path[ABI_PATH_MAX];
	TRY(elf_read_interpreter(&program->elf, path));
	TRY(open_interpreter(t, path, &program->interpreter_file));
	file_allow_write(program->interpreter_file);
	long result = elf_read(program->interpreter_file, &program->interpreter);
	return result == -ENOEXEC ? -ELIBBAD : result;
}

long program_find(struct task *t, struct file *file, const char *name, struct arguments *arguments,
		  struct program **out)
{
	OWNED(program) program = NEW(t->account, struct program);
	if (!program)
		return -ENOMEM;
	program->file = file_get(file);
	TRY(follow_scripts(t, program, name, arguments));
	TRY(elf_read(program->file, &program->elf));
	if (program->elf.interpreter_size)
		TRY(find_elf_interpreter(t, program));
	*out = MOVE(program);
	return 0;
}

void program_put(struct program *program)
{
	file_putp(&program->file);
	file_putp(&program->interpreter_file);
	mem_free(program);
}
