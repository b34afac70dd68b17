/* At the attach the program waits in loop(), which serve() reaches by a tail call through a pointer. */
#include <opaque.h>
#include <stdio.h>
#include <string.h>

static volatile long checksum;

OPAQUE void note(void) { checksum += 7; }

OPAQUE void loop(int depth) {
  if (depth > 0) {
    loop(depth - 1);
  } else {
    puts("ready");
    fflush(stdout);
    getchar();
    note();
  }
  checksum++;
}

static void (*volatile looping)(int) = loop;

OPAQUE void serve(int depth) { looping(depth); }

static void (*volatile serving)(int) = serve;

OPAQUE void forward(int depth) {
  checksum += 2;
  serve(depth);
}

int main(int argc, char **argv) {
  const char *way = argv[argc - 1];
  if (!strcmp(way, "unrelated"))
    loop(0);
  else if (!strcmp(way, "pointer"))
    serving(0);
  else if (!strcmp(way, "tail"))
    forward(0);
  else
    serve(strcmp(way, "deep") ? 0 : 300);
  printf("%ld\n", checksum);
}
