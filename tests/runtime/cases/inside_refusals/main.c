/* Each argument leads to a call of note() for which the stack cannot tell what is open. */
#include <opaque.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

static volatile long checksum;

OPAQUE void note(int value) { checksum += value; }

static inline __attribute__((always_inline)) void small(void) {
  note(1);
  checksum++;
}

OPAQUE void handle(int signal) { note(signal); }

int main(int argc, char **argv) {
  note(0);
  if (argc > 1 && !strcmp(argv[1], "inlined"))
    small();
  if (argc > 1 && !strcmp(argv[1], "handler")) {
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
  }
  if (argc > 1 && !strcmp(argv[1], "generated")) {
    /* push rax; call rsi; pop rax; ret */
    static const char code[] = "\x50\xff\xd6\x58\xc3";
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ((void (*)(int, void (*)(int)))memcpy(page, code, sizeof code))(2, note);
  }
}
