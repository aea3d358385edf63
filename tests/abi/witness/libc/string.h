/* Stand-in: what the inline functions of the headers for small floating-point types call. */
#pragma once
#include <stddef.h>
#ifdef __cplusplus
extern "C"
#endif
void *memcpy(void *, const void *, size_t);
