"""Calls an rping server, holds the connection idle, and prints each event of its rdma_cm id.

No stock program sets a TOS before it resolves an address, or prints every event.
"""
import argparse
import ctypes
import os
import socket
import struct

RDMA_PS_TCP = 0x106
QP_NUMBER = os.getpid()  # No data is sent, so any number will do that no other connection has.

cm = ctypes.CDLL('librdmacm.so.1', use_errno=True)
cm.rdma_create_event_channel.restype = ctypes.c_void_p
cm.rdma_event_str.restype = ctypes.c_char_p


class Event(ctypes.Structure):
    _fields_ = [('id', ctypes.c_void_p), ('listen_id', ctypes.c_void_p),
                ('kind', ctypes.c_int), ('status', ctypes.c_int)]


def call(name, *arguments):
    if getattr(cm, name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), name)


def socket_address(text, port):
    family, _, _, _, address = socket.getaddrinfo(text, port, flags=socket.AI_NUMERICHOST)[0]
    start = struct.pack('H', family) + struct.pack('!H', port)
    ip = socket.inet_pton(family, text.split('%')[0])
    if family == socket.AF_INET:
        return start + ip + bytes(8)
    return start + bytes(4) + ip + struct.pack('I', address[3])


def events(channel):
    event = ctypes.POINTER(Event)()
    while True:
        call('rdma_get_cm_event', channel, ctypes.byref(event))
        name = cm.rdma_event_str(event.contents.kind).decode().removeprefix('RDMA_CM_EVENT_')
        print(name, event.contents.status, flush=True)
        call('rdma_ack_cm_event', event)
        yield name


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument('destination')
    parser.add_argument('--source')
    parser.add_argument('--port', type=int, default=7174)
    parser.add_argument('--tos', type=int, default=0)
    parser.add_argument('--timeout', type=int, default=60000, help='milliseconds')
    options = parser.parse_args()

    channel, cm_id = ctypes.c_void_p(cm.rdma_create_event_channel()), ctypes.c_void_p()
    call('rdma_create_id', channel, ctypes.byref(cm_id), None, RDMA_PS_TCP)
    call('rdma_set_option', cm_id, 0, 0, bytes([options.tos]), ctypes.c_size_t(1))
    call('rdma_resolve_addr', cm_id, options.source and socket_address(options.source, 0),
         socket_address(options.destination, options.port), options.timeout)
    for name in events(channel):
        if name == 'ADDR_RESOLVED':
            call('rdma_resolve_route', cm_id, options.timeout)
        elif name == 'ROUTE_RESOLVED':
            call('rdma_connect', cm_id, struct.pack('P7BI4x', 0, 0, 1, 1, 0, 7, 7, 0, QP_NUMBER))
        elif name == 'CONNECT_RESPONSE':
            call('rdma_establish', cm_id)
            print('connected', flush=True)
        elif name != 'ADDR_CHANGE':
            return


if __name__ == '__main__':
    main()
