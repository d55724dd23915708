"""A WebSocket echo server. With a URL as its argument, it is the client."""

import asyncio
import os
import sys

import websockets


async def echo(socket):
    async for message in socket:
        await socket.send(message)


async def serve():
    async with websockets.serve(echo, "127.0.0.1", int(os.environ["PORT"])):
        await asyncio.Future()


async def call(url):
    async with websockets.connect(url) as socket:
        message = os.urandom(500_000)
        await socket.send(message)
        assert await socket.recv() == message
        await (await socket.ping())
    print("closed with", socket.close_code)


asyncio.run(call(sys.argv[1]) if len(sys.argv) > 1 else serve())
