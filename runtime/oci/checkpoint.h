// What `checkpoint` and `restore` share.
#pragma once

#include "runtime/flags/settings.h"

#define CHECKPOINT_PATH "checkpoint"

// The needless ones tell CRIU what to allow, or where to keep its logs.
// clang-format off
#define CHECKPOINT_FLAGS(image_path, needless) \
	{ "image-path", required_argument, NULL, image_path }, \
	{ "work-path", required_argument, NULL, needless }, \
	{ "manage-cgroups-mode", required_argument, NULL, needless }, \
	{ "empty-ns", required_argument, NULL, needless }, \
	{ "tcp-established", no_argument, NULL, needless }, \
	{ "ext-unix-sk", no_argument, NULL, needless }, \
	{ "shell-job", no_argument, NULL, needless }, \
	{ "file-locks", no_argument, NULL, needless }, \
	{ "auto-dedup", no_argument, NULL, needless }
// clang-format on
