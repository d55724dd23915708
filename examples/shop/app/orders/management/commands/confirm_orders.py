"""The worker. Its queue is the table of orders."""

import signal
import time

from django.core.management.base import BaseCommand
from django.db import OperationalError, connection, transaction
from django.utils import timezone

from ...models import Order


@transaction.atomic
def confirm_next() -> Order | None:
    # In a deploy two workers overlap, and the row's lock gives each order to one of them.
    order = Order.objects.select_for_update(skip_locked=True).filter(confirmed_at=None).first()
    if order:
        order.confirmed_at = timezone.now()
        order.save(update_fields=["confirmed_at"])
    return order


class Command(BaseCommand):
    help = "Confirms new orders until it gets SIGTERM."
    is_stopping = False

    def stop(self, *args: object) -> None:
        self.is_stopping = True

    def handle(self, *args: object, **options: object) -> None:
        signal.signal(signal.SIGTERM, self.stop)
        while not self.is_stopping:
            try:
                if order := confirm_next():
                    self.stdout.write(f"confirmed order {order.pk}")
                    continue
            except OperationalError as error:
                # Waiting does not fix a wrong password, and a worker that waits looks healthy.
                if "authentication failed" in str(error):
                    raise
                self.stderr.write(f"waiting for the database: {error}")
                connection.close()
            time.sleep(0.5)
