#include <blocked.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(void) {
  char byte;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Needed only under Yama. */
  if (fork() == 0) {
    wait_until_blocked(getppid());
    puts("ready");
    return 0;
  }
  long total = read(0, &byte, 1);
  int empty = open("/dev/null", O_RDONLY);
  for (int n = 0; n < 10; n++)
    total += read(empty, &byte, 1);
  printf("%ld\n", total);
}
