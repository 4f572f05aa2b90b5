// Defines a test whose body runs in a child, because it changes its process for good.
#pragma once

#include "tests/support/guest.h"

#define IN_CHILD_AFTER(preparation, name)     \
	static void name##_body(void);        \
	static void name(void **state)        \
	{                                     \
		preparation;                  \
		assert_in_child(name##_body); \
	}                                     \
	static void name##_body(void)

#define IN_CHILD(name) IN_CHILD_AFTER((void)0, name)
#define AS_ROOT_IN_CHILD(name) IN_CHILD_AFTER(skip_unless_root(), name)
