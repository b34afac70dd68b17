static volatile int total;

__attribute__((noipa)) void begin(int size) { total += size; }
void begin64(int size) __attribute__((alias("begin")));
__attribute__((noipa)) void finish(void) { total = 0; }

int main(void) {
  begin(1);
  begin64(2);
  begin64(9);
  finish();
}
