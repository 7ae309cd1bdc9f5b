"""The version of everything that crosses a process or outlives one."""

RELEASE = "0.1.0"

# Links, the local socket and the workers' sockets. A new optional field needs no new number,
# since every reader ignores the fields that it does not know.
PROTOCOL = 1

FOLDER_FORMAT = 1
