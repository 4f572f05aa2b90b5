// The fast path: syscall sites that keep trapping are patched to jump into the stub.
// The platform supplies the code of a trampoline; this keeps track of where it is.
//
// A site keeps trapping if the place where its jump would land is taken, as in large Go programs,
// if its code is writable or shared, if it crosses a cache line, or if it is too near another
// patch. A patch is undone when its code or its trampoline is remapped or reprotected.
//
// Linux: signal frames show the original PC, and syscalls read the original bytes. But the
//        program's own loads see the patch, so a copy that they make runs only at the same address.
#pragma once

#include "sentry/mm/mm.h"

struct regs;

// Counts a trap of the syscall that returns to `pc`, and gives whether a patch would now pay.
// That is true only once, so a site that cannot be patched is not tried again. `hot` says that the
// stub has counted enough traps there itself.
bool patches_count_trap(struct mm *mm, uint64_t pc, bool hot);
void patches_add(const struct mm_caller *caller, uint64_t pc);
// If the thread stopped in a trampoline, moves it back to the site.
void patches_leave_trampoline(struct mm *mm, struct regs *regs);
// Puts the original bytes into a copy of the guest's memory at `address`.
void patches_hide(struct mm *mm, uint64_t address, void *copy, size_t len);
// Also where the program has put its own copy of a patch in the place of the first.
void patches_hide_copied(struct mm *mm, uint64_t address, void *copy, size_t len);

// Whether code in the range is patched.
bool patches_depend_on(struct mm *mm, uint64_t start, uint64_t end);
// Before a change to the range, with the mmap lock: undoes each patch that depends on it.
// `discarded` says that the range's contents are going.
void patches_forget(const struct mm_caller *caller, uint64_t start, uint64_t end, bool discarded);
MUST_USE long patches_copy_locked(struct mm *to, const struct mm *from);
