/* 10,000 calls come from the loop and 500 from the handler, which sets the next timer itself. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static volatile long ticks;
static int file;

static long seek(long offset) {
  return offset % 2 ? lseek(file, offset, SEEK_SET) : syscall(SYS_lseek, file, offset, SEEK_SET);
}

static void set_timer(void) {
  struct itimerval once = {.it_value = {.tv_usec = 10 + ticks % 97}};
  setitimer(ITIMER_REAL, &once, NULL);
}

static void on_timer(int signal) {
  seek(1000000 + ticks);
  if (++ticks < 500)
    set_timer();
}

int main(void) {
  long checksum = 0;
  file = memfd_create("empty", 0);
  signal(SIGALRM, on_timer);
  set_timer();
  for (long n = 0; n < 10000; n++)
    checksum += seek(n);
  while (ticks < 500)
    continue;
  printf("%ld\n", checksum);
}
