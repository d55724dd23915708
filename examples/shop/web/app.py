"""A list of orders in PostgreSQL. The PG* variables say where the database is."""

import contextlib
import html
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import psycopg

PORT = 8000
MAX_BODY = 4096
PAGE = """<!doctype html>
<html lang="en">
<title>Shop</title>
<h1>Orders</h1>
<form method="post">
<label>Item <input name="item" required maxlength="200"></label> <button>Order</button>
</form>
<ol>
{rows}</ol>
"""


def connect() -> psycopg.Connection[tuple[str]]:
    """A connection for each request, so that none is stale after the database restarts."""
    return psycopg.connect(connect_timeout=5, client_encoding="utf8")


def create_table() -> None:
    """Waits for the database, whose port opens before it has recovered from a crash."""
    while True:
        try:
            with connect() as db:
                # Replicas that start together would otherwise both create it, and one would fail.
                db.execute("SELECT pg_advisory_xact_lock(1)")
                db.execute("CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, item text)")
            return
        except psycopg.OperationalError as error:
            print(f"waiting for the database: {error}")
            time.sleep(0.5)


class Shop(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        # The check leaves the database out: replacing this app would not mend it.
        if self.path == "/up":
            return self.reply(HTTPStatus.OK, "up\n")
        if self.path != "/":
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            with connect() as db:
                orders = db.execute("SELECT item FROM orders ORDER BY id").fetchall()
        except psycopg.Error as error:
            return self.unavailable(error)
        rows = "".join(f"<li>{html.escape(item)}</li>\n" for (item,) in orders)
        self.reply(HTTPStatus.OK, PAGE.format(rows=rows))

    def do_POST(self) -> None:
        if self.path != "/":
            return self.send_error(HTTPStatus.NOT_FOUND)
        item = self.read_item()
        if item is None:
            return self.send_error(HTTPStatus.BAD_REQUEST, "Send a short form with one item")
        try:
            with connect() as db:
                db.execute("INSERT INTO orders (item) VALUES (%s)", [item])
        except psycopg.Error as error:
            return self.unavailable(error)
        self.reply(HTTPStatus.SEE_OTHER, "ordered\n")

    def read_item(self) -> str | None:
        try:
            length = int(self.headers.get("Content-Length", "0"))
            if not 0 < length <= MAX_BODY:
                return None
            (item,) = parse_qs(self.rfile.read(length).decode(), errors="strict")["item"]
        except (KeyError, ValueError):
            return None
        # PostgreSQL's text cannot hold a NUL.
        return None if "\0" in item else item

    def reply(self, status: HTTPStatus, page: str) -> None:
        body = page.encode()
        self.send_response(status)
        if status == HTTPStatus.SEE_OTHER:
            self.send_header("Location", "/")
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def unavailable(self, error: psycopg.Error) -> None:
        self.log_error("%s", error)
        self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, "The database does not answer")

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        if getattr(self, "path", "") != "/up":
            super().log_request(code, size)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        create_table()
        ThreadingHTTPServer(("", PORT), Shop).serve_forever()
