#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
  for (int round = 0; round < 3; round++) {
    void *library = dlopen("./libplugin.so", RTLD_NOW);
    void (*work)(int) = dlsym(library, "work");
    work(1);
    if (fork() == 0) {
      work(2);
      _exit(0);
    }
    wait(NULL);
    dlclose(library);
  }
}
