"""The scheduled job."""

from django.core.management.base import BaseCommand

from ...models import Order, Report


class Command(BaseCommand):
    help = "Records how many orders there are."

    def handle(self, *args: object, **options: object) -> None:
        report = Report.objects.create(order_count=Order.objects.count())
        self.stdout.write(f"counted {report.order_count} order(s)")
