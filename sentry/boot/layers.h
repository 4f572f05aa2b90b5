// The unpacked trees that a container's mounts are made of: its layers, and an image.
#pragma once

#include "sentry/boot/container.h"

// Those that can fail log the cause.

// Fills an empty stack.
MUST_USE long layers_open(struct container *container, const struct container_spec *spec,
			  struct stack *stack);
MUST_USE long layers_open_image(struct container *container, uint32_t export, struct inode **root);
// After the root's symlinks are known, and before it is covered.
MUST_USE long layers_follow_links(const struct container_spec *spec, struct stack *stack,
				  struct inode *root);
// Warns of what the layers have where no overlay is.
MUST_USE long layers_check(const struct container_spec *spec, struct stack *stack);
