#include <stdio.h>

long at_entry(void), optional(int), either(int), repeated(int), preserves(void), immediate(void);

int main(void) {
  printf("%d\n", at_entry() > 0);
  for (int n = 0; n < 3; n++)
    printf("%d\n", optional(n % 2) > 0);
  for (int n = 0; n < 4; n++)
    printf("%d\n", either(n % 2) >= 0);
  printf("%d\n", repeated(3) > 0);
  printf("%ld\n", preserves());
  printf("%ld\n", immediate());
}
