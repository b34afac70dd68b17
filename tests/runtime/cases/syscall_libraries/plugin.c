/* Each function has a `syscall` instruction of its own. The first runs while the library is being relocated. */
#include <sys/syscall.h>

static inline __attribute__((always_inline)) long parent(void) {
  long result;
  __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_getppid) : "rcx", "r11", "memory");
  return result;
}

static int implementation(void) { return parent() > 0; }

static int (*resolve(void))(void) { return parent() > 0 ? implementation : 0; }

static int chosen(void) __attribute__((ifunc("resolve")));

__attribute__((constructor)) static void start(void) { parent(); }

int run(void) { return chosen(); }
