#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void *work(void *unused) {
  getppid();
  return unused;
}

int main(int argc, char **argv) {
  if (argc > 1)
    return getppid() == 0;
  int failures = 0, status;
  for (int n = 0; n < 5; n++) {
    pthread_t thread;
    pid_t child;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0)
      _exit(getppid() == 0);
    if (vfork() == 0)
      _exit(getppid() == 0);
    posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], "child", NULL}, NULL);
    while (wait(&status) > 0)
      failures += status != 0;
  }
  printf("%d failures\n", failures);
}
