#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* mov eax, SYS_getppid; syscall; ret */
static const unsigned char code[] = {0xB8, SYS_getppid, 0, 0, 0, 0x0F, 0x05, 0xC3};

int main(int argc, char **argv) {
  int at_once = strcmp(argv[argc - 1], "mmap") == 0;
  void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | (at_once ? PROT_EXEC : 0), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  if (!at_once)
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
  if (strcmp(argv[argc - 1], "attach") == 0) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Needed only under Yama. */
    puts("ready");
    fflush(stdout);
    getchar();
  }
  printf("%d\n", ((long (*)(void))page)() == getppid());
}
