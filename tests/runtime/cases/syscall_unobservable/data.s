# A table among the code, with the bytes of `syscall` in it. Under DOUBTFUL they are followed by those of `ret`.
        .text
        .globl table
table:  .byte 0x06, 0x07, 0x16, 0x17, 0x0F, 0x05
.ifdef DOUBTFUL
        .byte 0xC3
.endif
        .byte 0x06, 0x07, 0x16, 0x17

        .section .note.GNU-stack, "", @progbits
