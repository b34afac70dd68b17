        .intel_syntax noprefix
        .set GETPPID, 110
        .set GETUID, 102

        .macro function name
        .globl \name
        .type \name, @function
\name:  .cfi_startproc
        .endm

        .macro end name
        .cfi_endproc
        .size \name, . - \name
        .endm

        .text
# Nothing comes before this instruction, so it needs a breakpoint.
function bare
        syscall
        ret
end bare

function at_entry
        mov eax, GETPPID
        call bare
        ret
end at_entry

# Makes the call if edi is not zero. Both paths reach the instruction behind it.
function optional
        mov eax, GETPPID
        test edi, edi
        jz 1f
        syscall
1:      add rax, 0x100
        ret
end optional

# Branches with two different numbers lead to one instruction.
function either
        mov eax, GETPPID
        test edi, edi
        jnz 1f
        mov eax, GETUID
1:      syscall
        ret
end either

# Makes edi calls, with only a load of the number in between.
function repeated
1:      mov eax, GETPPID
        syscall
        dec edi
        jnz 1b
        mov eax, GETPPID
        syscall
        mov eax, GETPPID
        syscall
        ret
end repeated

# The flags and the red zone survive a system call.
function preserves
        mov qword ptr [rsp - 8], 40
        mov eax, GETPPID
        stc
        syscall
        mov eax, 1
        adc rax, [rsp - 8]
        ret
end preserves

function immediate
        mov eax, 0x050F
        ret
end immediate

        .section .note.GNU-stack, "", @progbits
