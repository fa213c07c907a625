"""`unshare -rm python hung_mount.py FOLDER COMMAND...` runs a command for which FOLDER never answers.

It mounts FUSE there, in its own mount namespace, and serves no request. When its stdin ends, it lets go of
the mount, and everything that waits gets an error.
"""

import ctypes
import os
import subprocess
import sys

if __name__ == "__main__":
    folder, *command = sys.argv[1:]
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    if ctypes.CDLL(None).mount(b"hung", os.fsencode(folder), b"fuse", ctypes.c_ulong(0), options):
        sys.exit("cannot mount FUSE")
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    print("ready", flush=True)
    sys.stdin.read()
