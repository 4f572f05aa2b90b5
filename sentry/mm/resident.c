#include "sentry/mm/resident.h"

#include "fs/goferfs/client.h"

// Linux's own peak may be out by as much, since each CPU holds back some of its count.
#define DROPPED_UNSEEN_MAX (256UL << 10)

struct gofer_resident resident_of(struct mm *mm)
{
	struct gofer_resident told;
	pid_t stub = mm_host_pid(mm);
	if (!stub || gofer_resident_size(stub, 0, &told) < 0)
		return (struct gofer_resident){ 0 };
	uint64_t size = told.anonymous + told.file + told.shared;
	GUARD(&mm->lock);
	struct resident_peak *peak = &mm->peak;
	peak->hosts = peak->hosts ?: told.peak;
	peak->own = MAX(peak->own, size);
	if (told.peak <= size || told.peak > peak->hosts)
		peak->is_in_doubt = false;
	if (peak->is_in_doubt)
		told.peak = peak->own;
	return told;
}

void mm_before_drop(struct mm *mm, uint64_t len)
{
	if (!mm->peak.is_in_doubt || (mm->peak.dropped += len) < DROPPED_UNSEEN_MAX)
		return;
	mm->peak.dropped = 0;
	resident_of(mm);
}
