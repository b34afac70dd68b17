#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>

/* Returns once the thread, of any process, waits in the kernel or is gone. */
static void wait_until_blocked(long thread) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/%ld/stat", thread);
  for (FILE *file; state != 'S' && (file = fopen(path, "r")); sched_yield()) {
    if (fscanf(file, "%*d %*s %c", &state) != 1)
      state = 0;
    fclose(file);
  }
}

/* Returns once a thread of this process waits in `read`. Where system calls are events, the caller's own can make that
   thread sleep for a lock of the monitor's first, which `wait_until_blocked` would take for the read. */
static inline void wait_until_reading(long thread) {
  char path[64];
  long number = -1;
  snprintf(path, sizeof path, "/proc/self/task/%ld/syscall", thread);
  for (FILE *file; number != SYS_read; fclose(file)) {
    wait_until_blocked(thread);
    file = fopen(path, "r");
    if (fscanf(file, "%ld", &number) != 1)
      number = -1;
  }
}
