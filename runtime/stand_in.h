// The stand-in: the host process that takes signals for a guest process, and exits as it does.
#pragma once

#include "runtime/sandbox.h"

struct stand_in {
	const char *program; // for messages
	struct sandbox sandbox;
	hostfd signals;
};

// Holds back signals from now on, so that none is lost while the sandbox starts.
MUST_USE long stand_in_prepare(struct stand_in *stand_in);
// Passes signals on until the process or the sandbox ends, and gives the status to exit with.
int stand_in_wait(struct stand_in *stand_in);
