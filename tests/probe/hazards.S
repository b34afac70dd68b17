/* One function for each hazard. Local labels named FUNCTION.WHAT are places that tests refer to. */
  .macro function name
  .balign 16
  .type \name, @function
\name:
  .endm
  .macro end name
  .size \name, . - \name
  .endm

  .data
base: .quad 40
parity: .long 1
target: .quad increment
  .text

function increment
  lea 1(%rdi), %rax
increment.ret:
  ret
end increment

function marked
  endbr64
marked.body:
  lea 2(%rdi), %rax
  ret
end marked

/* The loop's head is right behind the endbr64. */
function marked_loop
  endbr64
1:
  dec %rdi
  jnz 1b
  mov %rdi, %rax
  ret
end marked_loop

/* The loop's head is inside the first five bytes. */
function triangle
  xor %eax, %eax
triangle.head:
  add %rdi, %rax
  dec %rdi
  jnz triangle.head
  ret
end triangle

/* As above, but the jump is indirect, so the planner cannot see where the head of the loop is. */
function hidden_triangle
  xor %eax, %eax
1:
  add %rdi, %rax
  lea 1b(%rip), %rcx
  dec %rdi
  jz 2f
  jmp *%rcx
2:
  ret
end hidden_triangle

/* Loops to its own entry, and returns rsi + 2 * rdi. */
function countdown
  add $2, %rsi
  mov %rsi, %rax
  dec %rdi
  jnz countdown
  ret
end countdown

function counted_loop
  mov %edi, %ecx
  xor %eax, %eax
  jrcxz 2f
1:
  add %ecx, %eax
  loop 1b
2:
  ret
end counted_loop

function four_pushes
  push %rbx
  push %rbp
  pop %rbp
  pop %rbx
  mov %rdi, %rax
  ret
end four_pushes

function skips_lock
  test %edi, %edi
  jz skips_lock.locked + 1
skips_lock.locked:
  lock incq -8(%rsp)
  mov %rdi, %rax
  ret
end skips_lock

function process_id
  push $39
  pop %rax
process_id.syscall:
  syscall
  ret
end process_id

function return_address
  mov (%rsp), %rax
  ret
end return_address

function calls
  call return_address
  mov %rax, %rdx
  lea return_address(%rip), %rcx
  call *%rcx
  add %rax, %rdx
  push %rcx
  call *(%rsp)
  pop %rcx
  add %rdx, %rax
  ret
end calls

function relative
  mov base(%rip), %rax
  cmpl $1, parity(%rip)
  jne 1f
  add %rax, %rdi
  call *target(%rip)
  mov %rax, %rdi
1:
relative.jump:
  jmp *target(%rip)
end relative

function tail_if_zero
  mov $7, %eax
  test %rdi, %rdi
tail_if_zero.jump:
  jz increment
  ret
end tail_if_zero

function tail_through_stack
  mov target(%rip), %rax
  mov %rax, -8(%rsp)
tail_through_stack.jump:
  jmp *-8(%rsp)
end tail_through_stack

function falls_off
  nopl 0(%rax,%rax,1)
falls_off.last:
  add $5, %rdi
end falls_off
falls_off.next:
  mov %rdi, %rax
  ret

/* Counts until the word at rdi is set, and stores the count behind it. */
function spin
  xor %eax, %eax
spin.head:
  inc %eax
spin.store:
  mov %eax, 4(%rdi)
  cmpl $0, (%rdi)
  je spin.head
  ret
end spin

function through_flags
  push %rdi
  popfq
through_flags.probe:
  mov $0, %eax
  pushfq
  pop %rax
  cld
  ret
end through_flags

/* Fills the red zone with rdi, and sums it. */
function through_red_zone
  .irp slot, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16
  mov %rdi, -8*\slot(%rsp)
  .endr
through_red_zone.probe:
  mov $0, %eax
  .irp slot, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16
  add -8*\slot(%rsp), %rax
  .endr
  ret
end through_red_zone

/* Runs the probe under MXCSR edi. Returns MXCSR after it, and the step's in the upper half. */
function through_mxcsr
  stmxcsr -8(%rsp)
  mov %edi, -4(%rsp)
  ldmxcsr -4(%rsp)
through_mxcsr.probe:
  stmxcsr -4(%rsp)
  ldmxcsr -8(%rsp)
  mov step_mxcsr(%rip), %eax
  shl $32, %rax
  mov -4(%rsp), %ecx
  or %rcx, %rax
  ret
end through_mxcsr

/* Loads 16 vector registers from rdi, and stores them at rsi. */
  .macro through_vectors name, move, size
function through_\name
  .irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
  \move \r*\size(%rdi), %\name\r
  .endr
through_\name\().probe:
  mov $0, %eax
  .irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
  \move %\name\r, \r*\size(%rsi)
  .endr
  ret
end through_\name
  .endm
  through_vectors xmm, movdqu, 16
  through_vectors ymm, vmovdqu, 32
  through_vectors zmm, vmovdqu64, 64

/* A step that overwrites every register and flag that a step may change. */
  .lcomm step_mxcsr, 4
function clobber_all
  stmxcsr step_mxcsr(%rip)
  xorps %xmm0, %xmm0
  divss %xmm0, %xmm0
  .irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
  pcmpeqb %xmm\r, %xmm\r
  .endr
  .irp r, rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14
  or $-1, %\r
  .endr
  ret
end clobber_all

/* Functions of one to four bytes, with nothing between them. */
  .balign 16
  .macro unpadded name, code:vararg
  .type \name, @function
\name:
  .byte \code
  .size \name, . - \name
  .endm
unpadded tiny_empty, 0xC3                     /* ret */
unpadded tiny_first, 0x89, 0xF8, 0xC3         /* mov %edi, %eax; ret */
unpadded tiny_second, 0x48, 0x89, 0xF0, 0xC3  /* mov %rsi, %rax; ret */
unpadded tiny_swap, 0x97, 0xC3                /* xchg %eax, %edi; ret */
unpadded tiny_neighbour, 0x48, 0x8D, 0x44, 0x37, 0x01, 0xC3  /* lea 1(%rdi,%rsi), %rax; ret */

/* Calls rdx(rdi, rsi) with the trap flag set, and with the same registers each time. */
function stepped
  .irp r, rbx,rbp,r12,r13,r14,r15,rax
  push %\r
  .endr
  .irp r, rax,rbx,rcx,rbp,r8,r9,r10,r11,r12,r13,r14,r15
  mov $0x1234, %\r
  .endr
  push $0x302
  popfq
  call *%rdx
  push $0x202
  popfq
  .irp r, rcx,r15,r14,r13,r12,rbp,rbx
  pop %\r
  .endr
  ret
end stepped

  .section .note.GNU-stack, "", @progbits
