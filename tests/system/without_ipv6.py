"""without_ipv6.py COMMAND...: runs it as on a kernel without IPv6, through a seccomp filter."""
import ctypes
import errno
import os
import platform
import socket
import struct
import sys

SYS_SOCKET = {'x86_64': 41, 'aarch64': 198}[platform.machine()]
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER, FIRST_ARGUMENT = 0, 16  # In struct seccomp_data.
FAIL_WITH, ALLOW = 0x0005_0000, 0x7fff_0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2

steps = [(LOAD, 0, 0, NUMBER), (JUMP_IF_EQUAL, 0, 3, SYS_SOCKET),
         (LOAD, 0, 0, FIRST_ARGUMENT), (JUMP_IF_EQUAL, 0, 1, socket.AF_INET6),
         (RETURN, 0, 0, FAIL_WITH | errno.EAFNOSUPPORT), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
program = struct.pack('HP', len(steps), ctypes.addressof(code))
libc = ctypes.CDLL(None, use_errno=True)
if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(PR_SET_SECCOMP, MODE_FILTER, program, 0, 0):
    sys.exit(f'cannot install a seccomp filter: {os.strerror(ctypes.get_errno())}')
os.execvp(sys.argv[1], sys.argv[1:])
