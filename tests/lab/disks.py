"""Disks for a node's folder that can fill up or lose power."""

import errno
import fcntl
import os
import struct
import subprocess

from lab import enclosure

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


class Disk:
    """A tmpfs. What is on it survives a power-off, synced or not."""

    def __init__(self, path, megabytes):
        enclosure.require_enclosure()
        self.path = path
        self._ballast = path / "ballast"
        self._create(megabytes)

    def _create(self, megabytes):
        _run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", self.path)

    def fill(self, leave=0):
        """Take all the free space but `leave` bytes."""
        with open(self._ballast, "ab", buffering=0) as file:
            for size in 1 << 20, 1 << 10:
                try:
                    while True:
                        file.write(bytes(size))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            file.truncate(max(0, file.tell() - leave))

    def free(self):
        """Give back what `fill` took."""
        self._ballast.unlink()

    def lose_power(self):
        pass

    def remove(self):
        _run("umount", "--lazy", self.path)


class Ext4Disk(Disk):
    """An image on a loop device. A power-off loses whatever was not synced."""

    def _create(self, megabytes):
        enclosure.require_real_root("mounting a disk image")
        enclosure.require("mkfs.ext4")
        if not os.path.exists("/dev/loop-control"):
            raise enclosure.Unavailable("this machine has no loop devices")
        self._image = self.path.with_suffix(".img")
        _run("truncate", f"--size={megabytes}M", self._image)
        _run("mkfs.ext4", "-qF", "-m0", "-b4096", "-Elazy_itable_init=0", self._image)
        self._mount()

    def _mount(self):
        # The journal's own timer would soon make up for a missing fsync.
        _run("mount", "-o", "loop,commit=600", self._image, self.path)

    def lose_power(self):
        # Unlike fsfreeze, this stops all writing without first flushing the page cache.
        folder = os.open(self.path, os.O_RDONLY)
        fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        os.close(folder)
        # Hosts that booted later keep the dead mount in their namespaces, so mount a copy.
        copy = self._image.with_suffix(".copy")
        _run("cp", "--sparse=always", self._image, copy)
        self.remove()
        copy.rename(self._image)
        self._mount()

    def remove(self):
        super().remove()
        self._image.unlink()


DISKS = {"tmpfs": Disk, "ext4": Ext4Disk}


def _run(*argv):
    subprocess.run(argv, check=True)
