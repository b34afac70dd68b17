__attribute__((symver("convert@V1"))) long convert_old(long n) { return n + 1; }
__attribute__((symver("convert@@V2"))) long convert_new(long n) { return n + 2; }
