// Says whether its stub answers calls alone.

#include <stdio.h>

#include "tests/e2e/own_stub.h"

int main(void)
{
	return puts(slot->answers.enabled ? "on" : "off") < 0;
}
