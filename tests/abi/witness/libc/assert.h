/* Stand-in: nothing that is compiled here is run. */
#pragma once
#define assert(condition) ((void)0)
