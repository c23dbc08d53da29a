"""An upstream whose capacity is a number of workers that sleep. Run as `service.py PORT WORKERS`.

`/busy/MS` takes a worker for about MS milliseconds, and answers with how long that took, waiting
included. `/workers/N` changes the capacity.
"""

import asyncio
import random
import sys
import time
from contextlib import suppress


class Service:
    def __init__(self, workers: int) -> None:
        self.workers, self.free = workers, asyncio.Semaphore(workers)

    async def resize(self, workers: int) -> None:
        change, self.workers = workers - self.workers, workers
        for _ in range(change):
            self.free.release()
        await asyncio.gather(*(self.free.acquire() for _ in range(-change)))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                head, start = await reader.readuntil(b"\r\n\r\n"), time.monotonic()
                _, action, number = head.split()[1].split(b"/")
                if action == b"workers":
                    await self.resize(int(number))
                else:
                    async with self.free:
                        await asyncio.sleep(int(number) * random.uniform(0.8, 1.2) / 1000)
                took = (time.monotonic() - start) * 1000
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\n%8.1f" % took)


async def main(port: int, workers: int) -> None:
    server = await asyncio.start_server(Service(workers).serve, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
