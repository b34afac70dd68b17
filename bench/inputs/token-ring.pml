/* N stations around a token. If BROKEN, the last may pass it on before it has left. */

#define NEXT   ((_pid + 1) % N)
#define FAULTY (BROKEN && _pid == N - 1)
#define READY  (!(lingering && NEXT == N - 1))
#define PASS   d_step { token == _pid && READY -> token = NEXT }

byte token, inside;
bool lingering; /* the faulty station is inside without the token */

active [N] proctype Station() {
  do
  :: PASS
  :: printf("request\n");
     d_step { token == _pid -> inside++; assert(inside == 1) };
     if
     :: inside--; PASS
     :: d_step { FAULTY -> token = NEXT; lingering = true };
        d_step { inside--; lingering = false }
     fi
  od
}
