#pragma once

#include "base/snapshot.h"

extern const struct snapshot_kind ruleset_file_kind;
