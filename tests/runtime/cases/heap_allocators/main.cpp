// Uses every form of new and delete, and the allocator's own interface. A word on the command line adds a mistake.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <thread>

#define WEAK extern "C" __attribute__((weak))
WEAK void *mallocx(size_t, int);
WEAK void *rallocx(void *, size_t, int);
WEAK void dallocx(void *, int);
WEAK void sdallocx(void *, size_t, int);
WEAK void *tc_malloc_skip_new_handler(size_t);
WEAK void tc_free_sized(void *, size_t);
WEAK void *mi_zalloc_aligned(size_t, size_t);
WEAK void *mi_rezalloc(void *, size_t);
WEAK void *mi_heap_new();
WEAK void *mi_heap_malloc(void *, size_t);
WEAK void mi_heap_delete(void *);
WEAK char *mi_strdup(const char *);
WEAK void mi_free_size(void *, size_t);

static void use_operators(size_t size) {
  const std::align_val_t alignment{128};
  operator delete(operator new(size));
  operator delete(operator new(size), size);
  operator delete[](operator new[](size));
  operator delete[](operator new[](size), size);
  operator delete(operator new(size, std::nothrow), std::nothrow);
  operator delete[](operator new[](size, std::nothrow), std::nothrow);
  operator delete(operator new(size, alignment), alignment);
  operator delete[](operator new[](size, alignment), size, alignment);
  operator delete(operator new(size, alignment, std::nothrow), alignment, std::nothrow);
}

static void use_extensions(size_t size) {
  if (mallocx) {
    free(mallocx(size, 0));
    dallocx(rallocx(malloc(size), 9 * size, 0), 0);
    sdallocx(mallocx(size, 0), size, 0);
  }
  if (tc_free_sized)
    tc_free_sized(tc_malloc_skip_new_handler(size), size);
  if (mi_heap_new) {
    void *heap = mi_heap_new();
    mi_free_size(mi_heap_malloc(heap, size), size);
    mi_heap_delete(heap);
    free(mi_rezalloc(mi_zalloc_aligned(size, 256), 9 * size));
    free(mi_strdup("text"));
  }
}

static void use_everything() {
  for (size_t size = 1; size < 1 << 19; size *= 5) {
    use_operators(size);
    use_extensions(size);
    void *aligned;
    if (posix_memalign(&aligned, 64, size) == 0)
      free(realloc(aligned, 3 * size));
    free(reallocarray(strdup("text"), 2, size));
    free(realpath(".", nullptr));
  }
}

int main(int, char **words) {
  std::thread other(use_everything);
  use_everything();
  other.join();

  const std::string mistake = words[1];
  void *block = mistake == "free" ? malloc(40) : operator new(40);
  mistake == "free" ? free(block) : operator delete(block, 40);
  if (mistake == "free")
    free(block); // again
  if (mistake == "delete")
    operator delete(block); // again
  if (mistake == "sized")
    operator delete(block, 40); // again
  puts("done");
}
