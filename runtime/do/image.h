// What --image decides of a run: its root, and the defaults of its process, as Docker has them.
#pragma once

#include "runtime/do/options.h"
#include "runtime/flags/accounts.h"

// After the view's flags: pulls the image if need be, makes it the root, and sets the command and
// the working directory. Logs the cause of a failure.
MUST_USE long image_apply(struct do_options *options);
// That of --user, or else the image's. A mistake ends the command.
struct identity image_user(const struct do_options *options);
// Assignments of which the later holds, then NULL. It needs the process's user.
char **image_environment(const struct do_options *options);
// The text for /etc/hosts, or NULL if there is no image or a flag shows that file.
const char *image_hosts(struct do_options *options, const char *host_name);
