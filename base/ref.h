// Reference counts.
#pragma once

#include "base/compiler.h"

struct ref {
	_Atomic int64_t count;
};

static inline void ref_init(struct ref *ref)
{
	atomic_init(&ref->count, 1);
}

static inline void ref_get(struct ref *ref)
{
	CHECK(atomic_fetch_add_explicit(&ref->count, 1, memory_order_relaxed) > 0);
}

// For a weak pointer: fails if the object is already being destroyed.
MUST_USE static inline bool ref_tryget(struct ref *ref)
{
	int64_t count = atomic_load_explicit(&ref->count, memory_order_relaxed);
	while (count > 0)
		if (atomic_compare_exchange_weak(&ref->count, &count, count + 1))
			return true;
	return false;
}

// True for the last reference.
MUST_USE static inline bool ref_put(struct ref *ref)
{
	int64_t was = atomic_fetch_sub_explicit(&ref->count, 1, memory_order_acq_rel);
	CHECK(was > 0);
	return was == 1;
}

// For a struct T with a member `ref`: declares T_put, and defines T_get and OWNED(T).
#define DECLARE_REF(T)                                    \
	void T##_put(struct T *object);                   \
	static inline struct T *T##_get(struct T *object) \
	{                                                 \
		ref_get(&object->ref);                    \
		return object;                            \
	}                                                 \
	DEFINE_OWNED(T)
