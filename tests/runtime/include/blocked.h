#include <sched.h>
#include <stdio.h>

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
