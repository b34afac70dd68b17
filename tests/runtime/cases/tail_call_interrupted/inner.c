long inner(long n) { return n + 7; }
