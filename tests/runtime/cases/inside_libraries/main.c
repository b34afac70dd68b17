/* The plugin is loaded twice, and its function is open across a fork. */
#include <dlfcn.h>
#include <opaque.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long checksum;

OPAQUE void note(int open) { checksum += 1 + open; }

static void split(int open) {
  pid_t child = fork();
  note(open);
  if (child == 0)
    _exit(0);
  waitpid(child, NULL, 0);
}

int main(void) {
  note(0);
  for (int round = 0; round < 2; round++) {
    void *plugin = dlopen("./plugin.so", RTLD_LAZY);
    for (int open = 1; open >= 0; open--) {
      void (*function)(void (*)(int)) = dlsym(plugin, open ? "plugin_run" : "plugin_idle");
      function(split);
    }
    dlclose(plugin);
    note(0);
  }
  printf("%ld\n", checksum);
}
