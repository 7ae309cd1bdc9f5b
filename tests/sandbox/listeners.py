"""Listens at the path in its argument, by that name as an abstract socket, and on TCP and UDP."""

import os
import socket
import sys

tcp = socket.create_server(("127.0.0.1", 0))
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(tcp.getsockname())
unix = [socket.create_server(at, family=socket.AF_UNIX) for at in (sys.argv[1], f"\0{sys.argv[1]}")]
print(os.getpid(), tcp.getsockname()[1], flush=True)
while True:
    udp.sendto(*udp.recvfrom(1))
