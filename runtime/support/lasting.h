// Memory that lasts as long as the command. Running out of it ends the command.
#pragma once

#include "base/compiler.h"

// Zeroed.
void *lasting_array(size_t count, size_t item_size);
PRINTF(1, 2) char *lasting_printf(const char *format, ...);
