"""How a background process ends with its parent, even in the middle of its work."""

import os
import threading
import time

LOOK_EVERY_S = 0.5


def die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(LOOK_EVERY_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
