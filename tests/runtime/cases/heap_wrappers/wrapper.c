/* Passes calls on to the next definition. With TAIL it does so by a jump, and with HEADER it puts a header in front. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

volatile long calls;

#ifdef HEADER
void *__libc_malloc(size_t), *__libc_realloc(void *, size_t), __libc_free(void *);

void *malloc(size_t size) { return (char *)__libc_malloc(size + 16) + 16; }
void *calloc(size_t count, size_t size) { return memset(malloc(count * size), 0, count * size); }
void *realloc(void *block, size_t size) {
  return (char *)__libc_realloc(block ? (char *)block - 16 : NULL, size + 16) + 16;
}
void free(void *block) {
  if (block)
    __libc_free((char *)block - 16);
}
#else
void free(void *block) {
  static void (*next)(void *);
  if (!next)
    next = dlsym(RTLD_NEXT, "free");
  next(block);
#ifndef TAIL
  calls++;
#endif
}
#endif
