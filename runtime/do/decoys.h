// Harmless files in the place of those secrets that root's tools cannot do without.
#pragma once

#include "runtime/do/view.h"

// Gives the container the index of a layer with them, if the view needs any. Logs the cause of a
// failure.
MUST_USE long decoys_describe(struct view *view, struct container_spec *container);
