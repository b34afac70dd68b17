/* A controller that hands the calls of three floors to N lifts. */

mtype = { off, waiting, assigned };
mtype call[3] = off;

#define CALL(f)   d_step { call[f] == off -> call[f] = waiting }
#define ACCEPT(f) d_step { call[f] == waiting -> call[f] = assigned; goal = f }

active proctype Controller() {
  do
  :: CALL(0)
  :: CALL(1)
  :: CALL(2)
  :: call[0] == off && call[1] == off && call[2] == off /* inspect */
  od
}

active [N] proctype Lift() {
  byte floor, goal;
  do
  :: if
     :: ACCEPT(0)
     :: ACCEPT(1)
     :: ACCEPT(2)
     fi;
     do
     :: d_step { floor < goal -> floor++ }
     :: d_step { floor > goal -> floor-- }
     :: floor == goal -> break /* open */
     od;
     printf("close\n");
     call[floor] = off
  od
}
