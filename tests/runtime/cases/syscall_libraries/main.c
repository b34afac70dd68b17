#include <dlfcn.h>
#include <stdio.h>

int main(void) {
  for (int n = 0; n < 3; n++) {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    int (*run)(void) = dlsym(plugin, "run");
    printf("%d\n", run());
    dlclose(plugin);
  }
}
