"""Exits while daemon threads are allocating without the GIL, and allocates while the interpreter ends."""

import ctypes
import sys
import threading

library = ctypes.CDLL(sys.argv[1])
started = threading.Semaphore(0)


class Late:
    def __del__(self, allocate=library.allocate_once):
        allocate()


def work():
    library.allocate_once()
    started.release()
    library.allocate_for_ever()


late = Late()
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
    started.acquire()
