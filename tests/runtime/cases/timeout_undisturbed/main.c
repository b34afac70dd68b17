/* Each wait lasts for at least 40 ms. */
#define _GNU_SOURCE
#include <errno.h>
#include <math.h>
#include <opaque.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static const struct timespec rest = {0, 40000000};
static volatile int marks, is_over;
static int ends[2];
static char bytes[1 << 20];

OPAQUE void begin(void) { marks += 1; }
OPAQUE void end(void) { marks += 2; }

#define SHOW(call)                                     \
  do {                                                 \
    begin();                                           \
    errno = 0;                                         \
    long result = call;                                \
    printf("%s: %ld, %d\n", #call, result, errno);     \
    end();                                             \
  } while (0)

static void *drain(void *unused) {
  static char taken[4096];
  nanosleep(&rest, NULL);
  is_over = 1;
  for (long left = sizeof bytes; left > 0;)
    left -= read(ends[0], taken, sizeof taken);
  return unused;
}

static long fill(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, drain, NULL);
  long written = write(ends[1], bytes, sizeof bytes);
  pthread_join(thread, NULL);
  return written;
}

static long compute(void) {
  pthread_t thread;
  long errors = 0;
  is_over = 0;
  pthread_create(&thread, NULL, drain, NULL);
  for (double x = 1; !is_over; x++)
    errors += sqrt(x * x) != x;
  errors += write(ends[1], bytes, sizeof bytes) != sizeof bytes;
  pthread_join(thread, NULL);
  return errors;
}

static long read_timer(void) {
  long expiries;
  int timer = timerfd_create(CLOCK_MONOTONIC, 0);
  timerfd_settime(timer, 0, &(struct itimerspec){.it_value = rest}, NULL);
  return read(timer, &expiries, sizeof expiries);
}

static void on_alarm(int signal) { marks += signal; }

static long suspend(void) {
  sigset_t none, alarm;
  sigemptyset(&none), sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
  sigprocmask(SIG_BLOCK, &alarm, NULL);
  signal(SIGALRM, on_alarm);
  ualarm(40000, 0);
  return sigsuspend(&none);
}

int main(int argc, char **argv) {
  sigset_t none;
  sigemptyset(&none);
  if (pipe(ends))
    return 1;
  if (argc > 1) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Needed only under Yama. */
    puts("ready");
    fflush(stdout);
    getchar();
  }
  SHOW(nanosleep(&rest, NULL));
  SHOW(poll(NULL, 0, 40));
  SHOW(ppoll(NULL, 0, &rest, &none));
  SHOW(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 40));
  SHOW(read_timer());
  SHOW(fill());
  SHOW(compute());
  SHOW(suspend());
}
