// Programs that have a mount namespace of their own, and what mountinfo says there.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

enum { MOUNTS_SHOWN = 256, FIELD_MAX = 128 };

bool is_isolated;

uint32_t isolate(const char *text)
{
	bool has_overlay = !strncmp(text, "isolate 1\n", strlen("isolate 1\n"));
	is_isolated = has_overlay || !strncmp(text, "isolate 0\n", strlen("isolate 0\n"));
	if (!is_isolated)
		return 0;
	CHECK(unshare(CLONE_NEWNS) == 0 && mount("none", "d", "tmpfs", 0, NULL) == 0 &&
	      chdir("d") == 0);
	tree_plant("top");
	if (has_overlay) {
		tree_plant("bottom");
		CHECK(rename("bottom/d", "bottom/e") == 0 && mkdir("bottom/d", 0700) == 0 &&
		      rename("bottom/a", "bottom/d/a") == 0);
		CHECK(mkdir("upper", 0755) == 0 && mkdir("work", 0755) == 0);
		CHECK(mount("none", "top", "overlay", 0,
			    "lowerdir=top:bottom,upperdir=upper,workdir=work,userxattr") == 0);
	} else {
		CHECK(mkdir("top/e", 0755) == 0 && mkdir("top/d/d", 0755) == 0 &&
		      mkdir("top/d/e", 0755) == 0);
		CHECK(mount("top", "top", NULL, MS_BIND, NULL) == 0);
	}
	CHECK(chdir("top") == 0 && chroot(".") == 0);
	struct stat home;
	CHECK(stat("a", &home) == 0);
	home_device = home.st_dev;
	return has_overlay ? 0 : 1U << CAP_SYS_ADMIN;
}

static struct line {
	int id, parent;
	char root[FIELD_MAX], point[FIELD_MAX], flags[FIELD_MAX];
	const char *rest;
	bool is_shown;
} lines[MOUNTS_SHOWN];
static size_t line_count, shown_count;

// Peer groups are numbered as they are met.
static int groups[3 * MOUNTS_SHOWN];
static size_t group_count;

static void show_tags(struct note *note, const char *rest)
{
	char tag[FIELD_MAX];
	for (int len; sscanf(rest, "%127s%n", tag, &len) == 1 && strcmp(tag, "-"); rest += len) {
		const char *colon = strchr(tag, ':');
		size_t index = 0;
		for (groups[group_count] = colon ? atoi(colon + 1) : 0;
		     groups[index] != groups[group_count];)
			index++;
		group_count += index == group_count;
		note_add(note, " %c%zu", *tag, index);
	}
	CHECK(sscanf(rest, " - %*s %*s %2s", tag) == 1);
	note_add(note, " %s", tag);
}

static bool has_line(int id)
{
	for (size_t i = 0; i < line_count; i++)
		if (lines[i].id == id)
			return true;
	return false;
}

// As a tree, since the order in which copies are made is the kernel's choice.
static void show_children(const struct line *parent, int depth, int at)
{
	for (;;) {
		struct line *first = NULL;
		for (struct line *line = lines; line < lines + line_count; line++)
			if (!line->is_shown &&
			    (parent ? line->parent == parent->id : !has_line(line->parent)) &&
			    (!first || strcmp(line->point, first->point) < 0))
				first = line;
		if (!first)
			return;
		first->is_shown = true;
		struct note note = { 0 };
		note_add(&note, "mount %zu: %d %s %s %s", shown_count++, depth, first->point,
			 first->root, first->flags);
		show_tags(&note, first->rest);
		note_send(&note, at);
		show_children(first, depth + 1, at);
	}
}

long show_mounts(int at)
{
	static char text[MOUNTS_SHOWN * 4 * FIELD_MAX];
	long fd = CALL(openat, *variable_named("proc"), (long)"self/mountinfo", O_RDONLY), len = 0;
	for (long got; (got = CALL(read, fd, (long)(text + len), (long)sizeof text - 1 - len)) > 0;)
		len += got;
	CALL(close, fd);
	text[len] = '\0';
	line_count = shown_count = group_count = 0;
	for (const char *next = text, *end; (end = strchr(next, '\n')); next = end + 1) {
		struct line *line = &lines[line_count];
		int used;
		if (line_count++ == MOUNTS_SHOWN ||
		    sscanf(next, "%d %d %*s %127s %127s %127s%n", &line->id, &line->parent,
			   line->root, line->point, line->flags, &used) != 5)
			return -E2BIG;
		line->rest = next + used;
		line->is_shown = false;
	}
	show_children(NULL, 0, at);
	return (long)line_count;
}
