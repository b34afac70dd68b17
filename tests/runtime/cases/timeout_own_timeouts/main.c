#include <linux/io_uring.h>
#include <opaque.h>
#include <poll.h>
#include <pty.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static volatile int marks;
static char bytes[1 << 24];

OPAQUE void begin(void) { marks++; }

static void read_terminal(void) {
  int master, slave;
  struct termios settings;
  openpty(&master, &slave, NULL, NULL, NULL);
  tcgetattr(slave, &settings);
  cfmakeraw(&settings);
  settings.c_cc[VMIN] = 0;
  settings.c_cc[VTIME] = 1;
  tcsetattr(slave, TCSANOW, &settings);
  printf("the terminal gave %zd\n", read(slave, bytes, 1));
  if (fork() == 0) {
    poll(NULL, 0, 300); /* Longer than VTIME, which does not apply to the master. */
    _exit(write(slave, "x", 1));
  }
  printf("its master gave %zd\n", read(master, bytes, 1));
}

/* Where the kernel has no io_uring, this fails at once, with or without the monitor. */
static void wait_for_ring(void) {
  int ring = syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0});
  struct __kernel_timespec limit = {.tv_nsec = 100000000};
  struct io_uring_getevents_arg extra = {.ts = (unsigned long)&limit};
  long flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
  printf("the ring gave %ld: %m\n", syscall(SYS_io_uring_enter, ring, 0, 1, flags, &extra, sizeof extra));
}

int main(void) {
  int ends[2];
  struct timeval limit = {.tv_usec = 100000};
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  begin();
  long sent = write(ends[0], bytes, sizeof bytes);
  printf("sent a part: %d\n", sent > 0 && sent < (long)sizeof bytes);
  printf("answered %zd\n", write(ends[1], "12345", 5));
  printf("received %zd\n", recv(ends[0], bytes, 100, MSG_WAITALL));
  read_terminal();
  wait_for_ring();
}
