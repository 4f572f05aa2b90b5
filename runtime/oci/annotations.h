// Flags for one container or pod, from the annotations picket.flag.NAME and dev.gvisor.flag.NAME.
#pragma once

#include "runtime/support/field.h"

// Applies those that --pod-flags allows. Ends the command for any other of picket's.
void annotations_apply(struct field annotations);
