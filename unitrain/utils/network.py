"""This host's network interfaces."""

import contextlib
import socket
import struct

_SIOCGIFADDR = 0x8915


def interface_with(address: str) -> str | None:
    """Name the interface that has an IPv4 address. This needs Linux."""
    import fcntl

    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
