/* What compilers make of branches, switches, recursion and tail calls. */
static long total;

__attribute__((noinline)) static long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__attribute__((noinline)) static long mix(long n) { return total += n * 3; }

long interpret(long seed) {
  long value = total = 0;
  for (int round = 0; round < 9; round++) {
    switch ((seed + round) % 8) {
      case 0: value += 3; /* fall through */
      case 1: value ^= seed; break;
      case 2: value += fibonacci(3); break;
      case 3: while (value > 4) value /= 3; break;
      case 4: value = mix(value); break;
      case 5: value = value * 1.5; break;
      case 6: if (value & 1) continue; /* fall through */
      default: value--;
    }
  }
  return mix(value);
}
